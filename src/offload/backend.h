#pragma once

// The interface between Tenon and an external back end, such as oneDNN.

#include "graph/pattern.h"
#include "offload/linkage.h"

namespace tenon::offload {

/// One match of a back end's pattern, as a function. Its values keep their ids in the graph.
struct Composite {
  std::string backend;
  std::string pattern;
  Match match;
  /// The inputs, in the order of their first use.
  Values inputs;
  Values outputs;

  std::string name() const { return backend + "." + pattern; }
};

/// The composites, one or more, that one external call computes.
struct Region {
  std::string backend;
  std::string symbol;
  /// The composites, in topological order.
  std::vector<Composite> composites;
  /// The inputs. They exclude constants if the back end binds those.
  Values inputs;
  Values outputs;
  /// The symbolic sizes in the region's types and attributes, in the order that a call passes them.
  Exprs sizes;
};

/// The code that a back end generates for a region.
struct Code {
  /// The name of a `TenonRegion` function; see `include/tenon/offload.h`.
  std::string function;
  /// Constants of the back end's own, which are passed before the region's inputs.
  std::vector<Tensor> tables = {};
  /// Source text, which is passed on to `Backend::build`.
  std::string source = {};
};

struct Backend {
  /// The name must be an identifier in C.
  std::string name;
  /// The named patterns, highest priority first.
  std::vector<std::pair<std::string, Pattern>> patterns;
  /// Generates a region's code. It may append to the region's sizes.
  std::function<Code(Region&)> generate;
  /// Builds the sources of all the back end's regions. It is not called if there are none.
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
