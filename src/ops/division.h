#pragma once

// Kernels never trap, so an operator that divides integers checks its divisors beforehand.

#include "graph/builder.h"

namespace tenon::ops {

/// Requires that an integer `divisor` has no zeros, unless the result is empty.
void require_divisors(Builder& b, Value divisor, const Shape& result);
/// Requires that an integer 0 in `base` is never raised to a negative integer power.
void require_integer_powers(Builder& b, Value base, Value exponent, const Shape& result);

Message division_by_zero();

}  // namespace tenon::ops
