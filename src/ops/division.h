#pragma once

// Kernels never trap, so an operator that divides integers checks its divisors beforehand.

#include "graph/builder.h"

namespace tenon::ops {

/// If `divisor` holds integers, requires that none is 0, unless the result has no elements.
void require_divisors(Builder& b, Value divisor, const Shape& result);
/// If both hold integers, requires that no 0 is raised to a negative power.
void require_integer_powers(Builder& b, Value base, Value exponent, const Shape& result);

Message division_by_zero();

}  // namespace tenon::ops
