#pragma once

// Floats by integer arithmetic, for GPUs that have no float64. A float64 is held as its bits, in a
// uint64.

#include "expr/expr.h"

namespace tenon::codegen {

/// Applies `node`'s operation, which takes or gives float64, to `operands` in which each float64 is
/// its bits. Arithmetic, comparisons, roundings and casts give exactly IEEE 754's results, apart
/// from the bits of a NaN. A sine or cosine is within 2e-16 of the truth. Undefined for any other
/// operation.
Expr in_integers(const Expr& node, const Exprs& operands);

/// The sine or cosine of any float32, within 3 ULP.
Expr sine_without_float64(Kind kind, const Expr& x);

}  // namespace tenon::codegen
