#pragma once

#include "expr/expr.h"

namespace tenon {

/// Expresses the float functions that `approximate` does not cover as branch-free arithmetic,
/// within 5 ULP. The result may call those that it does cover. Undefined for anything else, and for
/// a float64 power.
Expr compose(const Expr& call);

}  // namespace tenon
