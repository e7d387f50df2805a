#pragma once

#include "expr/expr.h"

namespace tenon::gradient {

/// How fast `expr` changes with its subexpression `access`. Undefined where that is zero
/// everywhere. At a kink it is the mean of the two slopes.
Expr derivative(const Expr& expr, const Expr& access);

/// One step of the chain rule: `adjoint * slope`, but zero where either is zero, even if the other
/// is infinite or NaN. So a value that is not used does no harm, and a norm has a gradient at 0.
Expr chain_product(const Expr& adjoint, const Expr& slope);

}  // namespace tenon::gradient
