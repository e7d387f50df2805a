#pragma once

#include "expr/expr.h"

namespace tenon::gradient {

/// The partial derivative of `expr` with respect to the load `access`. It is undefined where it is
/// identically zero. At a kink it is the mean of the two slopes.
Expr derivative(const Expr& expr, const Expr& access);

/// One step of the chain rule: `adjoint * slope`, but zero where either is zero, even if the other
/// is infinite or NaN. So an unused value cannot poison a gradient, and a norm has one at 0.
Expr chain_product(const Expr& adjoint, const Expr& slope);

}  // namespace tenon::gradient
