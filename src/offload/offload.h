#pragma once

// Offloads parts of a graph of operators to back ends, in three passes: match patterns to form
// composites, merge those into regions, and replace each region with an external call.

#include "offload/backend.h"

namespace tenon::offload {

/// A match that was found but not taken.
struct Refusal {
  const Node* root;
  std::string composite;
  std::string reason;
};

/// Wraps each match in a composite. Earlier back ends, and their earlier patterns, have priority.
/// Each pattern is tried from the outputs backward, so that it finds its longest matches.
std::vector<Composite> fuse_by_pattern(const Uses& uses, const Backends& backends,
                                       std::vector<Refusal>& refusals);

/// Merges each composite with its producers of the same back end, wherever that makes no cycle. The
/// regions' `symbol` fields are still empty.
std::vector<Region> merge_composites(const Uses& uses, std::vector<Composite> composites,
                                     const Backends& backends);

/// Takes all of a module's graphs through the passes, and remembers what went where.
class Offloader {
 public:
  explicit Offloader(const Backends& backends);

  Graph run(const Graph& graph);

  /// A readable report of what was offloaded, and of what was declined and why.
  std::string report() const;
  /// The names of the back ends that have regions.
  std::vector<std::string> names() const;
  std::vector<Linkage> build() const;

 private:
  /// Hands each region to its back end, and leaves an external call in its place.
  Graph run_codegen(const Uses& uses, std::vector<Region>& regions);
  void record(const Uses& uses, const std::vector<Region>& regions,
              const std::vector<Refusal>& refusals);

  const Backends& backends_;
  /// The source of each region, by back end.
  std::map<std::string, std::vector<std::string>> sources_;
  std::string taken_;
  std::string left_;
  /// The estimated multiply-adds of each back end. Tenon's own are under the empty name.
  std::map<std::string, double> multiply_adds_;
};

/// The distinct sizes in the nodes' types and attributes that are not constant.
Exprs symbolic_sizes(const Graph& graph, const std::vector<const Node*>& nodes);
/// The values that the nodes read but do not produce, in the order of their first use.
Values inputs_of(const std::vector<const Node*>& nodes);
std::vector<const Node*> nodes_of(const Region& region);
const Backend& backend_named(const Backends& backends, const std::string& name);

/// For each node, the positions of the nodes that must precede it: its producers, and the nodes
/// that bind symbols or make checks on which it may rely.
std::vector<std::vector<size_t>> predecessors_in(const Uses& uses);

}  // namespace tenon::offload
