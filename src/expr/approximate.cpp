// The polynomials are minimax fits, weighted by their effect on the result's relative error.

#include "expr/approximate.h"

#include <cfloat>
#include <cmath>
#include <initializer_list>
#include <numbers>

#include "expr/arithmetic.h"

namespace tenon {
namespace {

constexpr int kFractionBits = 23;
// ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

Expr f32(double value) { return real(DType::Float32, value); }

/// Evaluates a polynomial by Horner's rule. The highest coefficient comes first.
Expr horner(const Expr& x, std::initializer_list<double> coefficients, double scale = 1) {
  Expr sum;
  for (const double coefficient : coefficients) {
    sum = sum.defined() ? mul_add(sum, x, f32(coefficient * scale)) : f32(coefficient * scale);
  }
  return sum;
}

Expr with_sign_of(const Expr& magnitude, const Expr& x) {
  const Expr sign = bitcast(DType::UInt32, x) & 0x80000000U;
  return bitcast(DType::Float32, bitcast(DType::UInt32, magnitude) | sign);
}

/// exp(x) for -87.3 <= x <= 89, as 2^(n-1) * 2 exp(r): 2^n itself would overflow for n = 128.
Expr exp_in_range(const Expr& x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits with the exponent's bias.
  constexpr double kShifter = 12582912.0 + 126;
  const Expr shifted = mul_add(x, f32(std::numbers::log2e), f32(kShifter));
  const Expr n = shifted - f32(kShifter);
  const Expr r = mul_add(n, f32(-kLn2Low), mul_add(n, f32(-kLn2High), x));
  const Expr power = binary(Kind::ShiftLeft, bitcast(DType::UInt32, shifted), kFractionBits);
  const Expr twice_exp_r = horner(
      r, {0.001381455977, 0.00836873557, 0.04166838986, 0.1666652048, 0.4999999344, 1, 1}, 2);
  return twice_exp_r * bitcast(DType::Float32, power);
}

Expr approximate_exp(const Expr& x) { return exp_in_range(clamp(x, f32(-87.3), f32(89))); }

/// x = (1 + f) * 2^e, with 1 + f between the square roots of 1/2 and 2.
Expr approximate_log(const Expr& x) {
  constexpr int32_t kRootHalfBits = 0x3f3504f3;
  const Expr is_denormal = x < f32(FLT_MIN);
  const Expr bits = bitcast(DType::Int32, select(is_denormal, x * (1 << kFractionBits), x));
  const Expr exponent = binary(Kind::ShiftRight, bits - kRootHalfBits, kFractionBits);
  const Expr f =
      bitcast(DType::Float32, bits - binary(Kind::ShiftLeft, exponent, kFractionBits)) - 1;
  const Expr e = cast(DType::Float32, exponent) - select(is_denormal, f32(kFractionBits), 0);
  const Expr tail =
      horner(f, {-0.07621855937, 0.1290449396, -0.1324298504, 0.1418181421, -0.1660908142,
                 0.2000197456, -0.2500158305, 0.3333332568, -0.4999998834});
  const Expr finite = mul_add(e, f32(kLn2High), f + mul_add(f * f, tail, e * f32(kLn2Low)));
  const Expr positive = select(x < f32(HUGE_VAL), finite, x);
  return select(x > 0, positive, select(equal(x, 0), f32(-HUGE_VAL), f32(std::nan(""))));
}

Expr approximate_tanh(const Expr& x) {
  const Expr square = x * x;
  const Expr tail =
      horner(square, {-0.005704987253, 0.02063908748, -0.05373971516, 0.133314422, -0.3333328194});
  const Expr far = 1 - 2 / (exp_in_range(min(abs(x), f32(10)) * 2) + 1);
  return with_sign_of(select(abs(x) < f32(0.625), mul_add(abs(x) * square, tail, abs(x)), far), x);
}

Expr approximate_erf(const Expr& x) {
  const Expr near = horner(x * x, {-0.0005631450795, 0.004917559366, -0.02671131935, 0.1128018047,
                                   -0.3761232625, 0.1283791225});
  // Past 3.92, erf rounds to 1.
  const Expr log_erfc = horner(min(abs(x), f32(4)), {-0.00115722129, 0.0148318483, -0.08879973317,
                                                     -0.6542400388, -1.117621283, -0.002619168447});
  return select(abs(x) < 1, mul_add(x, near, x), with_sign_of(1 - exp_in_range(log_erfc), x));
}

/// sin(x + quarters * pi / 2). The argument is reduced modulo pi in float64.
Expr approximate_sine(const Expr& x, int quarters) {
  // pi in two parts. The first has 33 bits, so its product with a count of multiples is exact.
  constexpr double kPiHigh = 3.14159265346825122833;
  constexpr double kPiLow = 1.21542010130123844986e-10;
  constexpr double kShifter = 12582912.0;
  const auto f64 = [](double value) { return real(DType::Float64, value); };
  const Expr shifted = mul_add(x, f32(std::numbers::inv_pi), f32(0.5 * quarters)) + f32(kShifter);
  const Expr multiples = cast(DType::Float64, (shifted - f32(kShifter)) - f32(0.5 * quarters));
  const Expr r = cast(
      DType::Float32,
      mul_add(multiples, f64(-kPiLow), mul_add(multiples, f64(-kPiHigh), cast(DType::Float64, x))));
  const Expr tail =
      horner(r * r, {-2.3889859e-08, 2.7525562e-06, -0.00019840874, 0.0083333310, -0.16666667});
  const Expr sign = binary(Kind::ShiftLeft, bitcast(DType::UInt32, shifted), 31);
  const Expr sine =
      bitcast(DType::Float32,
              binary(Kind::Xor, bitcast(DType::UInt32, mul_add(r * (r * r), tail, r)), sign));
  return select(abs(x) < f32(1e-4), quarters == 0 ? x : f32(1), clamp(sine, f32(-1), f32(1)));
}

/// 1 + erf(x), as GELU uses it. Only the absolute error counts, so one formula serves: erfc(x) =
/// 2^p(x).
Expr one_plus_erf(const Expr& x) {
  constexpr double kShifter = 12582912.0 + 127;
  const Expr size = abs(x);
  const Expr exponent =
      max(size * horner(size, {-4.535851733e-05, 0.0004455070059, -0.001489439646, -0.0007746327432,
                               0.02825368362, -0.1484816162, -0.918416393, -1.627908593}),
          f32(-127));
  const Expr shifted = exponent + f32(kShifter);
  const Expr power = binary(Kind::ShiftLeft, bitcast(DType::UInt32, shifted), kFractionBits);
  const Expr tail =
      bitcast(DType::Float32, power) *
      horner(exponent - (shifted - f32(kShifter)),
             {0.001326474226, 0.009671517976, 0.05550733757, 0.24022242, 0.6931469776, 1});
  return select(bitcast(DType::Int32, x) < 0, tail, 2 - tail);
}

/// As in `exp_in_range`, the power is halved and the polynomial doubled.
Expr coarse_exp(const Expr& x) {
  constexpr double kShifter = 12582912.0 + 126;
  // The exponent's field then runs from that of 0 to that of infinity.
  const Expr exponent = clamp(x * f32(std::numbers::log2e), f32(-126), f32(129));
  const Expr shifted = exponent + f32(kShifter);
  const Expr power = binary(Kind::ShiftLeft, bitcast(DType::UInt32, shifted), kFractionBits);
  return bitcast(DType::Float32, power) *
         horner(exponent - (shifted - f32(kShifter)), {0.05500879, 0.24221099, 0.69328297, 1}, 2);
}

/// The polynomial passes 1 just before the edge, so that the far left is exactly 0.
Expr coarse_one_plus_erf(const Expr& x) {
  constexpr double kEdge = 2.9;
  constexpr double kOvershoot = 1.00003;
  const Expr near = clamp(x, f32(-kEdge), f32(kEdge));
  const Expr slope = horner(near * near,
                            {-3.746585742e-07, 1.605216949e-05, -0.0002986952362, 0.003202356628,
                             -0.02222915251, 0.1067972525, -0.372418054, 1.127698026},
                            kOvershoot);
  return max(mul_add(near, slope, f32(1)), f32(0));
}

/// The `x` of `1 + erf(x)`. Undefined for any other expression.
Expr argument_of_one_plus_erf(const Expr& sum) {
  for (size_t i = 0; sum.is(Kind::Add) && i < 2; ++i) {
    if (sum.operand(i).is(Kind::Erf) && sum.operand(1 - i) == f32(1))
      return sum.operand(i).operand(0);
  }
  return {};
}

/// The `x` of `exp(x)` or of `exp_with_denormals(x)`. Undefined for any other expression.
Expr argument_of_exp(const Expr& call) {
  if (call.is(Kind::Exp)) return call.operand(0);
  if (!call.is(Kind::Mul)) return {};
  for (const Expr& factor : call.operands()) {
    if (!factor.is(Kind::Exp) || !factor.operand(0).is(Kind::Select)) continue;
    const Expr& x = factor.operand(0).operand(2);
    if (exp_with_denormals(x) == call) return x;
  }
  return {};
}

}  // namespace

/// A small result is computed as exp(x + 32) * exp(-32), in which the addition is exact.
Expr exp_with_denormals(const Expr& x) {
  constexpr int kShift = 32;
  const Expr is_small = x < -2 * kShift;
  return exp(select(is_small, x + kShift, x)) * select(is_small, f32(std::exp(-kShift)), 1);
}

Expr approximate_coarsely(const Expr& call) {
  if (call.type() != DType::Float32) return {};
  if (const Expr x = argument_of_exp(call); x.defined()) return coarse_exp(x);
  if (const Expr x = argument_of_one_plus_erf(call); x.defined()) return coarse_one_plus_erf(x);
  return {};
}

Expr rounded_into_bits(const Expr& x) {
  return bitcast(DType::Int32, x + bitcast(DType::Float32, integer(DType::Int32, kBitsOfZero)));
}

Expr rounded_into_bits(const Expr& x, const Expr& gain, const Expr& integer) {
  return bitcast(DType::Int32,
                 mul_add(x, gain, bitcast(DType::Float32, rounded_into_bits(integer))));
}

Expr approximate(const Expr& call) {
  if (call.type() != DType::Float32) return {};
  switch (call.kind()) {
    case Kind::Exp: return approximate_exp(call.operand(0));
    case Kind::Log: return approximate_log(call.operand(0));
    case Kind::Tanh: return approximate_tanh(call.operand(0));
    case Kind::Erf: return approximate_erf(call.operand(0));
    case Kind::Sin: return approximate_sine(call.operand(0), 0);
    case Kind::Cos: return approximate_sine(call.operand(0), 1);
    default: {
      const Expr x = argument_of_one_plus_erf(call);
      return x.defined() ? one_plus_erf(x) : x;
    }
  }
}

Expr is_beyond_approximation(const Expr& call) {
  constexpr double kLargestAngle = 1e5;
  if (call.is(Kind::Sin) || call.is(Kind::Cos))
    return abs(call.operand(0)) > real(call.type(), kLargestAngle);
  if (!call.is(Kind::Pow)) return boolean(false);
  // As integers, the bits of a base from +0 up to the largest float are the lowest.
  const Expr size = abs(call.operand(1));
  return !((bitcast(DType::UInt32, call.operand(0)) < bitcast(DType::UInt32, f32(HUGE_VAL))) &
           (size > 0) & (size < f32(HUGE_VAL)));
}

}  // namespace tenon
