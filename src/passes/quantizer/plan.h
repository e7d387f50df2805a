#pragma once

#include "passes/quantizer/quantizer.h"
#include "passes/quantizer/ranges.h"

namespace tenon::quantizer {

/// How a layer's input becomes codes.
enum class Scaling : uint8_t {
  Fixed,     ///< By a `Range` from calibration.
  ByGroup,   ///< At run time, for each group of neighbours along K in each row of a matrix product.
  BySample,  ///< At run time, for each image of a batch, or each row that is summed apart.
  None,      ///< It stays in floats, and only the weights are rounded.
};

struct InputPlan {
  Scaling scaling;
  std::optional<size_t> channel_axis;
  /// Unless the scaling is fixed, only the gains count.
  Range range;
  /// Whether residual connections read the codes too, so that the floats need not be stored.
  bool replaces_floats = false;
};

struct LayerPlan {
  Layer layer;
  std::shared_ptr<const InputPlan> input;
  /// The neighbours along K that share a run-time scale, and those that share a scale of the
  /// weights.
  int64_t input_group;
  int64_t weight_group;
  RoundedWeights weights;
};

/// Decides how each of the graph's layers is quantised. Those that stay in floats are left out.
std::vector<LayerPlan> plan_layers(const Graph& graph, const Policy& policy);

}  // namespace tenon::quantizer
