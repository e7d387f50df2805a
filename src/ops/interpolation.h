#pragma once

// Interpolation arithmetic that resizing, grid sampling and region pooling share.

#include "expr/arithmetic.h"

namespace tenon::ops {

enum class Interpolation : uint8_t { Nearest, Linear, Cubic };

std::string_view to_string(Interpolation interpolation);

/// A constant of the type of `like`.
inline Expr real_like(const Expr& like, double value) { return real(like.type(), value); }
inline Expr floor(const Expr& x) { return unary(Kind::Floor, x); }
inline Expr ceil(const Expr& x) { return unary(Kind::Ceil, x); }

/// The number of elements on each side of a point that have a weight.
inline int64_t radius_of(Interpolation interpolation) {
  return interpolation == Interpolation::Cubic ? 2 : 1;
}

/// The weight of an element at a signed `distance`, in linear or cubic interpolation. `slope` is
/// the cubic's slope at distance 1.
Expr interpolation_weight(Interpolation interpolation, const Expr& distance, double slope);

/// Converts an integer-valued `number` to an index, clamped to `[0, length)`. `length` is positive.
Expr nearest_index(const Expr& number, const Expr& length);

}  // namespace tenon::ops
