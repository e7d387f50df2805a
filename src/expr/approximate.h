#pragma once

#include "expr/expr.h"

namespace tenon {

/// Expresses exp, log, erf, tanh, sin or cos of a float32 as branch-free arithmetic that any target
/// can vectorise, within 3 ULP. Results below 2e-38 may be zero. `1 + erf(x)` has a shorter form,
/// within 3e-7. Undefined for any other expression.
Expr approximate(const Expr& call);
/// A shorter form of exp or of `1 + erf(x)`, for results that are then rounded to bfloat16. It is
/// within about 1e-4: relative for the first, and absolute for the second. Results below 2e-38 may
/// be zero. Undefined for any other expression.
Expr approximate_coarsely(const Expr& call);
/// The condition on the arguments under which the result of `approximate` or of `compose` is not
/// accurate, and libm must be called.
Expr is_beyond_approximation(const Expr& call);

/// `Kind::Exp` may flush a denormal result to 0, which a later logarithm or division would expose.
/// This float32 exponential does not.
Expr exp_with_denormals(const Expr& x);

/// Rounds a float32 within 2^22 of zero by adding a magic number, with ties to even. The result is
/// an int32: `kBitsOfZero` plus the nearest integer.
Expr rounded_into_bits(const Expr& x);
/// The same for `x * gain + integer`, in one multiply-add.
Expr rounded_into_bits(const Expr& x, const Expr& gain, const Expr& integer);
constexpr int64_t kBitsOfZero = 0x4b400000;

}  // namespace tenon
