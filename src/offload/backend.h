#pragma once

// What a back end gives Tenon, and what it is given.

#include "graph/pattern.h"
#include "offload/linkage.h"

namespace tenon::offload {

/// One match of a back end's pattern, as a function. Its values keep their ids in the graph.
struct Composite {
  std::string backend;
  std::string pattern;
  Match match;
  /// In the order of their first use.
  Values inputs;
  Values outputs;

  std::string name() const { return backend + "." + pattern; }
};

/// The composites that one external call computes. It has this form even with one of them.
struct Region {
  std::string backend;
  std::string symbol;
  /// Each comes after those that it reads.
  std::vector<Composite> composites;
  /// Without the constants, if the back end binds them.
  Values inputs;
  Values outputs;
  /// All the symbolic sizes in its types and attributes, in the order that a call passes them.
  Exprs sizes;
};

/// What a back end makes of a region.
struct Code {
  /// A `TenonRegion`; see `include/tenon/offload.h`.
  std::string function;
  /// Constants of the back end's own, which are passed before the region's inputs.
  std::vector<Tensor> tables = {};
  /// For `Backend::build`.
  std::string source = {};
};

struct Backend {
  /// An identifier in C.
  std::string name;
  /// By priority.
  std::vector<std::pair<std::string, Pattern>> patterns;
  /// It may add to the region's sizes.
  std::function<Code(Region&)> generate;
  /// Is given the source of each region, if there are any.
  std::function<Linkage(const std::vector<std::string>& sources)> build;
  /// Whether neighbouring composites share a region.
  bool merges = true;
  /// Whether its code holds the constants, which are otherwise passed as inputs.
  bool binds_constants = false;
  /// Whether its tensors lie on a CUDA device, rather than in the CPU's memory.
  bool is_for_cuda = false;
};

using Backends = std::vector<Backend>;

}  // namespace tenon::offload
