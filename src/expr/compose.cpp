// Each function reduces its argument to a short interval, and sums a Taylor series there. So one
// definition serves both float32 and float64, which differ only in the number of terms.

#include "expr/compose.h"

#include <array>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "expr/arithmetic.h"

namespace tenon {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

bool is_double(const Expr& x) { return x.type() == DType::Float64; }
Expr like(const Expr& x, double value) { return real(x.type(), value); }
Expr bits_of(const Expr& x) { return bitcast(is_double(x) ? DType::UInt64 : DType::UInt32, x); }
int fraction_bits(const Expr& x) { return (is_double(x) ? DBL_MANT_DIG : FLT_MANT_DIG) - 1; }
int exponent_bias(const Expr& x) { return (is_double(x) ? DBL_MAX_EXP : FLT_MAX_EXP) - 1; }
/// Adding this rounds a small number to an integer, and leaves that in the low bits.
Expr shifter(const Expr& x) { return like(x, std::ldexp(1.5, fraction_bits(x))); }

Expr with_sign_of(const Expr& size, const Expr& x) {
  return bitcast(x.type(), bits_of(size) | (bits_of(x) & bits_of(like(x, -0.0))));
}

/// The sum of `coefficient(i) * x^i` for `i` below `terms`. The even and the odd powers are summed
/// apart, which halves the chain of dependent operations.
Expr series(const Expr& x, int terms, const std::function<double(int)>& coefficient) {
  const auto every_other = [&](int first) {
    Expr sum;
    for (int i = first + ((terms - 1 - first) / 2 * 2); i >= first; i -= 2) {
      const Expr next = like(x, coefficient(i));
      sum = sum.defined() ? mul_add(sum, x * x, next) : next;
    }
    return sum;
  };
  return mul_add(every_other(1), x, every_other(0));
}

double inverse_factorial(int n) { return n == 0 ? 1 : inverse_factorial(n - 1) / n; }
double alternating(int n) { return n % 2 == 0 ? 1 : -1; }

/// 2^(n + offset), for a whole number `n` that keeps the power normal.
Expr power_of_two(const Expr& n, int offset) {
  const Expr biased = n + (shifter(n) + (exponent_bias(n) + offset));
  return bitcast(n.type(), binary(Kind::ShiftLeft, bits_of(biased), fraction_bits(n)));
}

/// exp(x) as `2^exponent * (1 + excess)`.
struct Exponential {
  Expr exponent;
  Expr excess;
};

/// With `is_for_float32`, the series is only as long as a float32 result needs.
Exponential split_exp(const Expr& x, bool is_for_float32) {
  // The first part of ln 2 is short enough that its product with an exponent is exact.
  const double high = is_double(x) ? 0x1.62e42feep-1 : 0x1.63p-1;
  const double low = is_double(x) ? 0x1.a39ef35793c76p-33 : ln2 - high;
  const Expr n = mul_add(x, like(x, std::numbers::log2e), shifter(x)) - shifter(x);
  const Expr r = mul_add(n, like(x, -low), mul_add(n, like(x, -high), x));
  const Expr tail =
      series(r, is_for_float32 ? 7 : 12, [](int i) { return inverse_factorial(i + 2); });
  return {n, mul_add(r * r, tail, r)};
}

/// (exp(x) - 1) / 2, which is finite for as long as sinh and cosh are.
Expr half_expm1(const Expr& x) {
  const auto [exponent, excess] =
      split_exp(clamp(x, -40, like(x, is_double(x) ? 710.5 : 89.5)), !is_double(x));
  const Expr quarter = power_of_two(exponent, -2);
  return 2 * mul_add(quarter, excess, quarter - like(x, 0.25));
}

/// For a function that is `x` near 0, where `value` may lose a denormal's bits or a zero's sign.
Expr unless_tiny(const Expr& x, const Expr& value) {
  return select(abs(x) < like(x, 1e-20), x, value);
}

/// The power is applied in two halves, so that the result may be denormal or infinite.
Expr exp_of_double(const Expr& x) {
  const auto [exponent, excess] = split_exp(clamp(x, -746, 710), false);
  const Expr half = mul_add(exponent, like(x, 0.5), shifter(x)) - shifter(x);
  return (excess + 1) * power_of_two(half, 0) * power_of_two(exponent - half, 0);
}

/// The logarithm of a normal `x`, times 2^-`scaled`. With x = (1 + f) * 2^e and s = f / (2 + f),
/// log(1 + f) is 2 atanh(s).
Expr log_of_normal_double(const Expr& x, const Expr& scaled, int terms) {
  const Expr lift = bits_of(like(x, 1)) - bits_of(like(x, std::numbers::sqrt2 / 2));
  const Expr field = binary(Kind::ShiftRight, bits_of(x) + lift, fraction_bits(x));
  const Expr power = binary(Kind::ShiftLeft, field - exponent_bias(x), fraction_bits(x));
  const Expr f = bitcast(x.type(), bits_of(x) - power) - 1;
  const Expr e =
      bitcast(x.type(), field | bits_of(shifter(x))) - (shifter(x) + exponent_bias(x) + scaled);
  const Expr s = f / (f + 2);
  const Expr tail = s * s * series(s * s, terms, [](int i) { return 2.0 / ((2 * i) + 3); });
  return mul_add(e, like(x, ln2), mul_add(s, tail - f, f));
}

Expr log_of_double(const Expr& x) {
  constexpr int kScale = 54;
  const Expr is_denormal = x < like(x, DBL_MIN);
  const Expr finite = log_of_normal_double(select(is_denormal, x * (int64_t{1} << kScale), x),
                                           select(is_denormal, like(x, kScale), 0), 10);
  const Expr positive = select(x < like(x, HUGE_VAL), finite, x);
  return select(x > 0, positive, select(equal(x, 0), like(x, -HUGE_VAL), like(x, NAN)));
}

/// Works in float64, whose spare bits absorb the error that the exponent magnifies.
Expr power_of_float32(const Expr& base, const Expr& exponent) {
  const Expr x = cast(DType::Float64, base);
  const Expr logarithm =
      select(equal(x, 0), like(x, -HUGE_VAL), log_of_normal_double(x, like(x, 0), 6));
  const auto [whole, excess] =
      split_exp(clamp(logarithm * cast(DType::Float64, exponent), -110, 90), true);
  return cast(DType::Float32, (excess + 1) * power_of_two(whole, 0));
}

/// sin(x + quarters * pi / 2), by Cody and Waite's reduction modulo pi.
Expr sine_of_double(const Expr& x, int quarters) {
  const Expr phase = like(x, 0.5 * quarters);
  const Expr shifted = mul_add(x, like(x, std::numbers::inv_pi), phase) + shifter(x);
  Expr r = x;
  // All parts of pi but the last have 33 bits, so that their products are exact.
  for (const double part : {0x1.921fb544p+1, 0x1.0b4611a6p-33, 0x1.3198a2ep-68, 0x1.b839a252p-103})
    r = mul_add((shifted - shifter(x)) - phase, like(x, -part), r);
  const Expr tail =
      series(r * r, 10, [](int i) { return -alternating(i) * inverse_factorial((2 * i) + 3); });
  const Expr sign = binary(Kind::ShiftLeft, bits_of(shifted), 63);
  const Expr sine =
      bitcast(x.type(), binary(Kind::Xor, bits_of(mul_add(r * (r * r), tail, r)), sign));
  return select(abs(x) < like(x, 1e-9), quarters == 0 ? x : like(x, 1), clamp(sine, -1, 1));
}

/// The polynomials are Chebyshev fits: of erf(x) / x - 1 below 1, and above it of erfc(x) *
/// exp(x^2), in (x - 2.5) / (x + 2.5).
Expr erf_of_double(const Expr& x) {
  static constexpr auto kNear = std::to_array(
      {0.1283791670955126, -0.3761263890318375, 0.11283791670954879, -0.026866170645076792,
       0.0052239776248180145, -0.000854832698083379, 0.0001205533111164271, -1.4925595266831182e-05,
       1.6461000484121368e-06, -1.6350312701054695e-07, 1.4659775274047436e-08,
       -1.1372848856791674e-09, 5.957176147748911e-11});
  static constexpr auto kFar = std::to_array(
      {0.21080636406114356, -0.3717367339489732, 0.251713193217456, -0.12503305237885554,
       0.0399225390747838, -0.0039937011641469865, -0.002642365927759658, 0.0008759154019168855,
       0.00022837955896605415, -0.00012887649615317198, -3.4172229273553035e-05,
       1.8609712314617464e-05, 7.48480117852628e-06, -2.2842173094341345e-06,
       -1.5625258507743158e-06, 8.134380709229634e-08});
  const Expr size = min(abs(x), 6);
  const Expr near = series(x * x, kNear.size(), [](int i) { return kNear[i]; });
  const Expr far = series((size - like(x, 2.5)) / (size + like(x, 2.5)), kFar.size(),
                          [](int i) { return kFar[i]; });
  return select(size < 1, mul_add(x, near, x), with_sign_of(1 - exp(-(size * size)) * far, x));
}

/// The second term puts back what rounding took from `1 + x`.
Expr log1p_of(const Expr& x) {
  const Expr sum = x + 1;
  const Expr lost = select((sum > 0) & (sum < like(x, 1e30)), (x - (sum - 1)) / sum, 0);
  return select(equal(sum, 1), x, log(sum) + lost);
}

/// atan(rise / run), where neither is negative. It measures from the nearest of 0, pi / 4 and
/// pi / 2, which takes one division.
Expr angle_of(const Expr& rise, const Expr& run) {
  const Expr tangent_of_an_eighth = like(rise, std::numbers::sqrt2 - 1);
  const auto by_octant = [&](const Expr& flat, const Expr& middle, const Expr& steep) {
    return select(rise < run * tangent_of_an_eighth, flat,
                  select(run < rise * tangent_of_an_eighth, steep, middle));
  };
  const Expr t = by_octant(rise, rise - run, -run) / by_octant(run, rise + run, rise);
  const Expr tail =
      series(t * t, is_double(t) ? 20 : 8, [](int i) { return -alternating(i) / ((2 * i) + 3); });
  return mul_add(t * (t * t), tail, t) + by_octant(like(t, 0), like(t, pi / 4), like(t, pi / 2));
}

/// Those functions that `approximate` covers for float32.
Expr compose_for_double(Kind kind, const Expr& x) {
  switch (kind) {
    case Kind::Exp: return exp_of_double(x);
    case Kind::Log: return log_of_double(x);
    case Kind::Sin: return sine_of_double(x, 0);
    case Kind::Cos: return sine_of_double(x, 1);
    case Kind::Erf: return erf_of_double(x);
    case Kind::Tanh: {
      const Expr half = half_expm1(min(abs(x), 20) * 2);
      return unless_tiny(x, with_sign_of(half / (half + 1), x));
    }
    default: return {};
  }
}

}  // namespace

Expr compose(const Expr& call) {
  if (call.is(Kind::Pow) && call.type() == DType::Float32)
    return power_of_float32(call.operand(0), call.operand(1));
  if (!is_transcendental(call.kind())) return {};
  const Expr& x = call.operand(0);
  const Expr size = abs(x);
  // Where squaring would overflow, the inverse hyperbolic functions are log(2x).
  const auto unless_large = [&](const Expr& less_one) {
    const Expr is_large = size > like(x, 1e9);
    return log1p_of(select(is_large, size - 1, less_one)) + select(is_large, like(x, ln2), 0);
  };
  switch (call.kind()) {
    case Kind::Expm1: return unless_tiny(x, 2 * half_expm1(x));
    case Kind::Log1p: return log1p_of(x);
    case Kind::Tan: return unary(Kind::Sin, x) / unary(Kind::Cos, x);
    case Kind::Atan: return with_sign_of(angle_of(size, like(x, 1)), x);
    case Kind::Asin: return with_sign_of(angle_of(size, sqrt((1 - size) * (1 + size))), x);
    case Kind::Acos: return 2 * angle_of(sqrt(1 - x), sqrt(1 + x));
    case Kind::Cosh: {
      const Expr half = half_expm1(size) + like(x, 0.5);
      return half + like(x, 0.25) / half;
    }
    case Kind::Sinh: {
      const Expr half = half_expm1(size);
      const Expr finite = min(half, like(x, 1e30));
      return unless_tiny(x, with_sign_of(half + finite / (2 * finite + 1), x));
    }
    case Kind::Asinh: return with_sign_of(unless_large(size + x * x / (1 + sqrt(1 + x * x))), x);
    case Kind::Acosh:
      return select(x < 1, like(x, NAN), unless_large(x - 1 + sqrt((x - 1) * (x + 1))));
    case Kind::Atanh: return with_sign_of(log1p_of(2 * size / (1 - size)) * like(x, 0.5), x);
    default: return is_double(x) ? compose_for_double(call.kind(), x) : Expr();
  }
}

}  // namespace tenon
