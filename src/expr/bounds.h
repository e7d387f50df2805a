#pragma once

#include "expr/expr.h"

namespace tenon {

Interval operator+(Interval a, Interval b);
Interval operator*(Interval a, Interval b);

/// Bounds on an index operation, from those of its operands.
Interval bounds_of(Kind kind, const Exprs& operands);

}  // namespace tenon
