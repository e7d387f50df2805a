// Forward-mode symbolic differentiation of scalar expressions. In forward mode, the slope of a
// select's untaken arm is dropped. Reverse mode would multiply it by zero, and it may be infinite.

#include "gradient/derivative.h"

#include <cmath>
#include <numbers>

#include "expr/arithmetic.h"
#include "expr/narrow.h"
#include "expr/walk.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::gradient {
namespace {

Expr plus(const Expr& a, const Expr& b) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : b;
  return a + b;
}

Expr times(const Expr& slope, const Expr& factor) {
  return slope.defined() ? slope * factor : slope;
}

/// The derivative of the unary function call `y` with respect to its operand.
Expr slope_of(const Expr& y) {
  const Expr& x = y.operand(0);
  const auto number = [&](double value) { return real(x.type(), value); };
  switch (y.kind()) {
    case Kind::Neg: return number(-1);
    case Kind::Abs: return select(x > 0, number(1), select(x < 0, number(-1), number(0)));
    case Kind::Sqrt: return number(0.5) / y;
    case Kind::Exp: return y;
    case Kind::Log: return 1 / x;
    case Kind::Erf: return exp(-(x * x)) * number(2 * std::numbers::inv_sqrtpi);
    case Kind::Tanh: return 1 - y * y;
    case Kind::Expm1: return y + 1;
    case Kind::Log1p: return 1 / (1 + x);
    case Kind::Tan: return 1 + y * y;
    case Kind::Asin: return 1 / sqrt(1 - x * x);
    case Kind::Acos: return -1 / sqrt(1 - x * x);
    case Kind::Atan: return 1 / (1 + x * x);
    case Kind::Sinh: return unary(Kind::Cosh, x);
    case Kind::Cosh: return unary(Kind::Sinh, x);
    case Kind::Asinh: return 1 / sqrt(x * x + 1);
    case Kind::Acosh: return 1 / sqrt(x * x - 1);
    case Kind::Atanh: return 1 / (1 - x * x);
    case Kind::Sin: return unary(Kind::Cos, x);
    case Kind::Cos: return -unary(Kind::Sin, x);
    default: return {};
  }
}

class Differentiator {
 public:
  explicit Differentiator(const Expr& access)
      : slopes_{{access, real(access.type(), 1)}}, access_(access) {}

  Expr operator()(const Expr& expr) {
    if (!is_float(expr.type()) || !expr.has_loads()) return {};
    if (!slopes_.contains(expr)) {
      Expr slope = compute(expr);
      slopes_.emplace(expr, std::move(slope));
    }
    return slopes_.at(expr);
  }

 private:
  Expr compute(const Expr& y) {
    if (y.is(Kind::Load)) return {};
    if (y.is(Kind::Contract)) return (*this)(expand(y));
    if ((y.is(Kind::Bitcast) || is_narrow_cast(y)) && contains(subexpressions({y}), access_))
      unsupported("there is no gradient for what works on the bits of a float");
    const Exprs& x = y.operands();
    const Exprs d = map(x, [&](const Expr& operand) { return (*this)(operand); });
    if (std::ranges::none_of(d, &Expr::defined)) return {};
    const auto or_zero = [&](const Expr& slope) {
      return slope.defined() ? slope : real(y.type(), 0);
    };
    const auto number = [&](double value) { return real(y.type(), value); };
    switch (y.kind()) {
      case Kind::Cast: return cast(y.type(), d[0]);
      case Kind::Add: return plus(d[0], d[1]);
      case Kind::Sub: return plus(d[0], times(d[1], number(-1)));
      case Kind::Mul: return plus(times(d[0], x[1]), times(d[1], x[0]));
      case Kind::MulAdd: return plus(plus(times(d[0], x[1]), times(d[1], x[0])), d[2]);
      case Kind::Div: return plus(times(d[0], 1 / x[1]), times(relative_slope(x[1]), -y));
      case Kind::Rem: return plus(d[0], times(d[1], unary(Kind::Round, (y - x[0]) / x[1])));
      case Kind::Min:
      case Kind::Max: {
        const Expr tied = (or_zero(d[0]) + or_zero(d[1])) * number(0.5);
        return select(equal(x[0], x[1]), tied,
                      select(equal(y, x[1]), or_zero(d[1]), or_zero(d[0])));
      }
      case Kind::Pow:
        return plus(
            times(d[0], select(equal(x[1], 0), 0, x[1] * binary(Kind::Pow, x[0], x[1] - 1))),
            times(d[1], select(equal(x[0], 0) & (x[1] >= 0), 0, y * log(x[0]))));
      case Kind::Select:
      case Kind::Guarded:
        return (y.is(Kind::Select) ? select : guarded)(x[0], or_zero(d[1]), or_zero(d[2]));
      default: {
        const Expr slope = slope_of(y);
        return slope.defined() ? d[0] * slope : slope;
      }
    }
  }

  /// The logarithmic derivative x' / x. For a sigmoid's `1 + exp(z)`, both parts may be infinite.
  Expr relative_slope(const Expr& x) {
    if (x.is(Kind::Add) && x.operand(0).as_real() == 1 && x.operand(1).is(Kind::Exp)) {
      const Expr& z = x.operand(1).operand(0);
      return times((*this)(z), 1 / (1 + exp(-z)));
    }
    return times((*this)(x), 1 / x);
  }

  Substitution slopes_;
  Expr access_;
};

}  // namespace

Expr derivative(const Expr& expr, const Expr& access) { return Differentiator(access)(expr); }

Expr chain_product(const Expr& adjoint, const Expr& slope) {
  Expr result = adjoint * slope;
  if (const auto known = slope.as_real(); known && std::isnormal(*known)) return result;
  // Only a NaN is replaced, so that a second derivative still passes through a zero.
  return select(is_nan(result) & (equal(adjoint, 0) | equal(slope, 0)), 0, result);
}

}  // namespace tenon::gradient
