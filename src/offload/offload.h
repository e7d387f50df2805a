#pragma once

// Hands parts of a graph of operators to back ends, in three passes.

#include "offload/backend.h"

namespace tenon::offload {

/// A match that was found but not taken.
struct Refusal {
  const Node* root;
  std::string composite;
  std::string reason;
};

/// Wraps each match in a composite. Back ends choose in their order, and so do their patterns. A
/// pattern goes from the outputs backward, so that it finds its longest matches.
std::vector<Composite> fuse_by_pattern(const Uses& uses, const Backends& backends,
                                       std::vector<Refusal>& refusals);

/// Joins each composite with those of its back end that it reads, wherever that makes no cycle.
/// The regions have no symbols yet.
std::vector<Region> merge_composites(const Uses& uses, std::vector<Composite> composites,
                                     const Backends& backends);

/// Takes all of a module's graphs through the passes, and remembers what went where.
class Offloader {
 public:
  explicit Offloader(const Backends& backends);

  Graph run(const Graph& graph);

  /// For people.
  std::string report() const;
  /// Of the back ends that have regions.
  std::vector<std::string> names() const;
  std::vector<Linkage> build() const;

 private:
  /// Hands each region to its back end, and leaves an external call in its place.
  Graph run_codegen(const Uses& uses, std::vector<Region>& regions);
  void record(const Uses& uses, const std::vector<Region>& regions,
              const std::vector<Refusal>& refusals);

  const Backends& backends_;
  /// By back end, for each of its regions.
  std::map<std::string, std::vector<std::string>> sources_;
  std::string taken_;
  std::string left_;
  /// By back end, with no name for Tenon's own.
  std::map<std::string, double> multiply_adds_;
};

/// The distinct sizes in the nodes' types and attributes that are not constant.
Exprs symbolic_sizes(const Graph& graph, const std::vector<const Node*>& nodes);
/// What the nodes read and none of them makes, in the order of its first use.
Values inputs_of(const std::vector<const Node*>& nodes);
std::vector<const Node*> nodes_of(const Region& region);
const Backend& backend_named(const Backends& backends, const std::string& name);

/// By position, the nodes that must come before each: those that it reads, and those that bind the
/// symbols or make the checks on which it may rely.
std::vector<std::vector<size_t>> predecessors_in(const Uses& uses);

}  // namespace tenon::offload
