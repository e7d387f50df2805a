#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// Broadcasts two shapes by NumPy's rules, and requires that their sizes are compatible.
Shape broadcast_shapes(Builder& b, const Shape& first, const Shape& second);

/// Requires that `x` broadcasts to `shape` without changing it.
void require_broadcast_to(Builder& b, Value x, const Shape& shape);

/// Maps position `at` in a result of shape `to` to the indices of an operand of shape `from`.
Exprs broadcast_indices(const Shape& from, const Shape& to, const Exprs& at);

/// Broadcasts the inputs together, and applies `function` at each position.
Value map_elements(Builder& b, const Values& inputs,
                   const std::function<Expr(const Exprs&)>& function);

}  // namespace tenon::ops
