#pragma once

#include "expr/expr.h"

namespace tenon {

/// A function of a float32 that `approximate` does not cover, in terms of those that it does,
/// within a few ULP. It is for a target with no library. Undefined for anything else.
Expr compose(const Expr& call);

}  // namespace tenon
