#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// The shape that NumPy's rules give, with whatever they require of the sizes.
Shape broadcast_shapes(Builder& b, const Shape& first, const Shape& second);

/// Requires that `x` broadcasts to `shape` without changing it.
void require_broadcast_to(Builder& b, Value x, const Shape& shape);

/// Where a tensor of shape `from` is read for position `at` of a broadcast of it to `to`.
Exprs broadcast_indices(const Shape& from, const Shape& to, const Exprs& at);

/// A tensor whose elements are `function` of the broadcast inputs' elements.
Value map_elements(Builder& b, const Values& inputs,
                   const std::function<Expr(const Exprs&)>& function);

}  // namespace tenon::ops
