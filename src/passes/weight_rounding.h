#pragma once

#include "support/tensor.h"

namespace tenon {

/// Rounds float32 weights to 16-bit floats.
Tensor round_to_type(DType type, const Tensor& weights);

/// Rounds float32 weights to symmetric codes of `bits`, and gives those, as int8, and a scale for
/// each point of the first `rank` axes. The scales have `scale_type`: float32, or float16, which
/// must be able to hold them.
std::vector<Tensor> round_to_codes(const Tensor& weights, int bits, size_t rank, DType scale_type);

}  // namespace tenon
