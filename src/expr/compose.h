#pragma once

#include "expr/expr.h"

namespace tenon {

/// For a target with no libm: expresses a float32 function that `approximate` does not cover in
/// terms of those that it does, within a few ULP. Undefined for anything else.
Expr compose(const Expr& call);

}  // namespace tenon
