#pragma once

#include <functional>

#include "graph/formula.h"
#include "support/tensor.h"

namespace tenon {

/// The tensor behind a load's source. A load with one index reads it by row-major position.
using TensorLookup = std::function<const Tensor&(int source)>;

/// Computes a formula that has no symbols, and writes its elements to `result` in row-major order.
void evaluate_into(const Formula& formula, const TensorLookup& tensors, std::byte* result);

Tensor evaluate(const Formula& formula, const TensorLookup& tensors);

/// A key that is equal for all copies of a constant, in any graph, while one of them is alive.
std::string identity_of(const Tensor& tensor);
/// A key of the same kind for the result of a formula over constants.
std::string identity_of(const Formula& formula, const TensorLookup& tensors);

}  // namespace tenon
