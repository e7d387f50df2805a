#pragma once

#include "graph/primitive.h"
#include "support/tensor.h"

namespace tenon {

/// Computes a primitive that has no symbols.
Tensor evaluate(const Primitive& primitive, const std::vector<Tensor>& inputs);

}  // namespace tenon
