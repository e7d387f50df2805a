#pragma once

#include "graph/builder.h"

namespace tenon {

/// Bounds-checks the loads in the body of a formula over `axes`. A bound that cannot be proved
/// becomes a requirement on sizes or, failing that, a guard and an assertion. A load in an arm of a
/// guard needs to be in range only where that arm is taken.
Expr with_safe_loads(Builder& b, const Expr& body, const Exprs& axes);

}  // namespace tenon
