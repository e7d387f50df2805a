#pragma once

// Turns a float model's layers into int8. `layers.h` finds them, `plan.h` decides how each one's
// input is scaled and its weights rounded, and `quantizer.cpp` rewrites the graph.

#include "passes/quantizer/statistics.h"
#include "support/progress.h"
#include "target/target.h"

namespace tenon::quantizer {

struct Policy {
  QuantizedTypes types;
  /// A layer that this has not seen, as in a loop, is scaled at run time. It may be null.
  const Calibration* calibration = nullptr;
  /// Whether matrix products are left as they are, for another format of weights.
  bool leaves_matmuls = false;
  Progress progress;
};

/// Quantises the inputs and the weights of the graph's layers, whose constants must have been
/// folded. Where each sum has one scale, it leaves a product of dequantised tensors, for
/// `lower_quantized_products`. It changes the results.
Graph quantize_layers(const Graph& graph, const Policy& policy);

/// Whether a contraction is a convolution whose window moves by one along every axis.
bool slides_by_one(const Formula& formula);

}  // namespace tenon::quantizer
