#pragma once

// Shape checks and casts for operators whose operands each have their own shape and precision.

#include "graph/builder.h"

namespace tenon::ops {

/// The shape of `x`, which must have `rank` axes. `what` names it in the error.
Shape shape_of_rank(const Builder& b, Value x, int64_t rank, std::string_view what);
void expect_shape(Builder& b, Value x, const Shape& shape, std::string_view what);
/// Requires the same rank and the same sizes.
void require_same_shape(Builder& b, const Shape& found, const Shape& wanted, const Message& misfit);

Value zeros_of(Builder& b, DType dtype, const Shape& shape);
/// Widens a low-precision float to float32, and returns any other type unchanged.
Value computable(Builder& b, Value x);
Value cast_like(Builder& b, Value x, Value like);

/// Requires that each element of an integer tensor is from `low` to `high`, inclusive.
void expect_between(Builder& b, Value x, const Expr& low, const Expr& high, std::string_view what);
/// Converts an integer element to an index. It clamps, since a kernel may run before the check.
Expr clamped_index(const Expr& element, const Expr& low, const Expr& high);
/// Gathers the rows of a matrix that `indices` name. A negative index is an error.
Value look_up_rows(Builder& b, Value table, Value indices, std::string_view what);

}  // namespace tenon::ops
