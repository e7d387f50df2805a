#pragma once

// Makes a model's intermediate tensors into outputs. An imported model has its own names for them.
// In any other, the last tensor that comes from each origin is named after that origin.

#include "graph/module.h"

namespace tenon::driver {

struct ValueInfo {
  std::string name;
  Origin origin;
  /// The nearest named tensors from which this one is computed.
  std::vector<std::string> sources;
  /// Whether it depends on constants alone.
  bool is_fixed;
  /// Whether a constant matrix goes into it, other than through `sources`.
  bool has_weights;
};

/// Lists the named tensors outside any body, in the order that they are computed. Unless `outputs`
/// is empty, it lists only those that these outputs need.
std::vector<ValueInfo> list_values(const Graph& graph, const std::vector<std::string>& outputs);

/// Adds an output for each name that is not one already.
void expose_values(Graph& graph, const std::vector<std::string>& names);

}  // namespace tenon::driver
