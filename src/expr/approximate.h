#pragma once

#include "expr/expr.h"

namespace tenon {

/// For exp, log, erf, tanh, sin and cos of a float32: the function as branch-free arithmetic that
/// any target can vectorise, within 3 ULP. Results below 2e-38 may be zero. `1 + erf(x)` has a
/// shorter form, within 3e-7. For all else, undefined.
Expr approximate(const Expr& call);
/// Where that does not hold, and the function itself must be called.
Expr is_beyond_approximation(const Expr& call);

/// For a float32 within 2^22 of zero: `kBitsOfZero` plus the nearest integer, with halves going to
/// even, as an int32. It takes one addition.
Expr rounded_into_bits(const Expr& x);
constexpr int64_t kBitsOfZero = 0x4b400000;

}  // namespace tenon
