#include "expr/compose.h"

#include <cmath>
#include <numbers>

#include "expr/arithmetic.h"

namespace tenon {
namespace {

Expr f32(double value) { return real(DType::Float32, value); }

Expr with_sign_of(const Expr& size, const Expr& x) {
  return select(bitcast(DType::Int32, x) < 0, -size, size);
}

/// The rounding of `1 + x` is undone by the ratio of `x` to what is left of it.
Expr log1p_of(const Expr& x) {
  const Expr sum = x + 1;
  return select(equal(sum, 1), x, select(sum < f32(1e30), log(sum) * (x / (sum - 1)), log(sum)));
}

/// Near 0, the result comes from tanh(x / 2), which has no cancellation.
Expr expm1_of(const Expr& x) {
  const Expr half = unary(Kind::Tanh, x * f32(0.5));
  return select(abs(x) < 1, 2 * half / (1 - half), exp(x) - 1);
}

/// The argument must not be negative. Two halvings of the angle leave a short series.
Expr atan_of(const Expr& size) {
  Expr x = select(size > 1, 1 / size, size);
  for (int halving = 0; halving < 2; ++halving) x = x / (1 + sqrt(1 + x * x));
  Expr series = f32(1.0 / 11);
  for (int power = 9; power > 0; power -= 2) series = mul_add(series, -(x * x), f32(1.0 / power));
  const Expr angle = 4 * x * series;
  return select(size > 1, f32(std::numbers::pi / 2) - angle, angle);
}

/// exp(x) / 2, even where exp(x) itself would overflow.
Expr half_exp(const Expr& x) {
  const Expr root = exp(x * f32(0.5));
  return root * f32(0.5) * root;
}

}  // namespace

Expr compose(const Expr& call) {
  if (!is_unary(call.kind()) || call.type() != DType::Float32) return {};
  const Expr& x = call.operand(0);
  const Expr size = abs(x);
  const Expr is_large = size > f32(1e9);
  const auto log_of_twice = [&] { return log(size) + f32(std::numbers::ln2); };
  switch (call.kind()) {
    case Kind::Expm1: return expm1_of(x);
    case Kind::Log1p: return log1p_of(x);
    case Kind::Tan: return unary(Kind::Sin, x) / unary(Kind::Cos, x);
    case Kind::Atan: return with_sign_of(atan_of(size), x);
    case Kind::Asin: return with_sign_of(atan_of(size / sqrt((1 - size) * (1 + size))), x);
    case Kind::Acos: return 2 * atan_of(sqrt((1 - x) / (1 + x)));
    case Kind::Cosh: return half_exp(size) + half_exp(-size);
    case Kind::Sinh: {
      const Expr less = expm1_of(size);
      return with_sign_of(
          select(size < 1, (less + less / (less + 1)) * f32(0.5), half_exp(size) - half_exp(-size)),
          x);
    }
    case Kind::Asinh:
      return with_sign_of(
          select(is_large, log_of_twice(), log1p_of(size + x * x / (1 + sqrt(1 + x * x)))), x);
    case Kind::Acosh:
      return select(x < 1, f32(NAN),
                    select(is_large, log_of_twice(), log1p_of(x - 1 + sqrt((x - 1) * (x + 1)))));
    case Kind::Atanh: return with_sign_of(log1p_of(2 * size / (1 - size)) * f32(0.5), x);
    default: return {};
  }
}

}  // namespace tenon
