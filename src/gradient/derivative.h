#pragma once

#include "expr/expr.h"

namespace tenon::gradient {

/// How fast `expr` changes with its subexpression `access`. Undefined where that is zero
/// everywhere. At a kink it is the mean of the two slopes.
Expr derivative(const Expr& expr, const Expr& access);

}  // namespace tenon::gradient
