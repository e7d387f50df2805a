#include "ops/elementwise.h"

#include <array>
#include <cmath>
#include <numbers>

#include "expr/approximate.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/division.h"
#include "support/error.h"

namespace tenon::ops {
namespace {

Expr like(const Expr& x, double value) { return real(x.type(), value); }

template <Kind kind>
Expr primitive(const Expr& x, const Unary& /*op*/) {
  return unary(kind, x);
}

Expr hard_sigmoid(const Expr& x, double alpha, double beta) {
  return clamp(x * like(x, alpha) + like(x, beta), 0, 1);
}

Expr exponential(const Expr& x, const Unary& /*op*/) {
  return x.type() == DType::Float32 ? exp_with_denormals(x) : exp(x);
}

Expr sigmoid(const Expr& x) { return 1 / (1 + exp(-x)); }

/// Computes log(1 + x) for 0 <= x <= 1. The quotient corrects the rounding error of 1 + x.
Expr log_one_plus(const Expr& x) {
  const Expr sum = 1 + x;
  return select(equal(sum, 1), x, log(sum) * (x / (sum - 1)));
}

Expr softplus(const Expr& x) { return max(x, 0) + log_one_plus(exp(-abs(x))); }

Expr is_infinite(const Expr& x, const Unary& op) {
  return (boolean(op.alpha != 0) & equal(x, like(x, HUGE_VAL))) |
         (boolean(op.beta != 0) & equal(x, like(x, -HUGE_VAL)));
}

Expr shrink(const Expr& x, const Unary& op) {
  const Expr number = is_float(x.type()) ? x : cast(DType::Float64, x);
  const auto moved = [&](double distance) {
    // An integer is moved in its own type, since float64 cannot hold every int64.
    if (is_integer(x.type()) && distance == std::trunc(distance)) {
      return x + cast(x.type(), real(DType::Int64, distance));
    }
    return cast(x.type(), number + like(number, distance));
  };
  return select(number < like(number, -op.alpha), moved(op.beta),
                select(number > like(number, op.alpha), moved(-op.beta), 0));
}

struct UnaryRow {
  std::string_view name;
  Domain domain;
  Expr (*compute)(const Expr& x, const Unary& op);
};

/// The rows are in the order of `UnaryFunction`.
constexpr auto kUnary = std::to_array<UnaryRow>({
    {"neg", Domain::Number, primitive<Kind::Neg>},
    {"abs", Domain::Number, primitive<Kind::Abs>},
    {"sign", Domain::Number,
     [](const Expr& x, const Unary&) { return select(x > 0, like(x, 1), select(x < 0, -1, x)); }},
    {"not", Domain::Bits, primitive<Kind::Not>},
    {"reciprocal", Domain::Float, [](const Expr& x, const Unary&) { return 1 / x; }},
    {"sqrt", Domain::Float, primitive<Kind::Sqrt>},
    {"floor", Domain::Float, primitive<Kind::Floor>},
    {"ceil", Domain::Float, primitive<Kind::Ceil>},
    {"round", Domain::Float, primitive<Kind::Round>},
    {"exp", Domain::Float, exponential},
    {"log", Domain::Float, primitive<Kind::Log>},
    {"erf", Domain::Float, primitive<Kind::Erf>},
    {"tanh", Domain::Float, primitive<Kind::Tanh>},
    {"sin", Domain::Float, primitive<Kind::Sin>},
    {"cos", Domain::Float, primitive<Kind::Cos>},
    {"tan", Domain::Float, primitive<Kind::Tan>},
    {"asin", Domain::Float, primitive<Kind::Asin>},
    {"acos", Domain::Float, primitive<Kind::Acos>},
    {"atan", Domain::Float, primitive<Kind::Atan>},
    {"sinh", Domain::Float, primitive<Kind::Sinh>},
    {"cosh", Domain::Float, primitive<Kind::Cosh>},
    {"asinh", Domain::Float, primitive<Kind::Asinh>},
    {"acosh", Domain::Float, primitive<Kind::Acosh>},
    {"atanh", Domain::Float, primitive<Kind::Atanh>},
    {"expm1", Domain::Float, primitive<Kind::Expm1>},
    {"log1p", Domain::Float, primitive<Kind::Log1p>},
    {"is_nan", Domain::Float, [](const Expr& x, const Unary&) { return is_nan(x); }},
    {"is_inf", Domain::Float, is_infinite},
    {"relu", Domain::Number, [](const Expr& x, const Unary&) { return max(x, 0); }},
    {"leaky_relu", Domain::Float,
     [](const Expr& x, const Unary& op) { return select(x < 0, x * like(x, op.alpha), x); }},
    {"elu", Domain::Float,
     [](const Expr& x, const Unary& op) {
       return select(x < 0, (exp(x) - 1) * like(x, op.alpha), x) * like(x, op.beta);
     }},
    {"hard_sigmoid", Domain::Float,
     [](const Expr& x, const Unary& op) { return hard_sigmoid(x, op.alpha, op.beta); }},
    {"hard_swish", Domain::Float,
     [](const Expr& x, const Unary&) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }},
    {"sigmoid", Domain::Float, [](const Expr& x, const Unary&) { return sigmoid(x); }},
    {"softplus", Domain::Float, [](const Expr& x, const Unary&) { return softplus(x); }},
    {"softsign", Domain::Float, [](const Expr& x, const Unary&) { return x / (1 + abs(x)); }},
    {"swish", Domain::Float,
     [](const Expr& x, const Unary& op) { return x * sigmoid(x * like(x, op.alpha)); }},
    {"mish", Domain::Float,
     [](const Expr& x, const Unary&) { return x * unary(Kind::Tanh, softplus(x)); }},
    {"celu", Domain::Float,
     [](const Expr& x, const Unary& op) {
       return select(x < 0, (exp(x / like(x, op.alpha)) - 1) * like(x, op.alpha), x);
     }},
    {"thresholded_relu", Domain::Float,
     [](const Expr& x, const Unary& op) { return select(x > like(x, op.alpha), x, 0); }},
    {"shrink", Domain::Number, shrink},
    {"gelu", Domain::Float,
     [](const Expr& x, const Unary&) {
       return x * like(x, 0.5) * (unary(Kind::Erf, x * like(x, 1 / std::numbers::sqrt2)) + 1);
     }},
    // (1 + tanh(y)) / 2 is sigmoid(2y).
    {"gelu_tanh", Domain::Float,
     [](const Expr& x, const Unary&) {
       const double scale = 2 * std::sqrt(2 / std::numbers::pi);
       return x / (1 + exp(x * mul_add(x * x, like(x, -0.044715 * scale), like(x, -scale))));
     }},
});
static_assert(std::tuple_size_v<decltype(kUnary)> ==
              static_cast<size_t>(UnaryFunction::GeluTanh) + 1);

template <Kind kind>
Expr primitive(const Expr& x, const Expr& y) {
  return binary(kind, x, y);
}

Expr modulo(const Expr& x, const Expr& y) {
  if (!is_float(x.type())) return floor_mod(x, y);
  const Expr rest = binary(Kind::Rem, x, y);
  const Expr zero = select(y < 0, like(x, -0.0), 0);
  return select(((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0)), rest + y,
                select(equal(rest, 0), zero, rest));
}

template <Kind kind>
Expr shift(const Expr& x, const Expr& count) {
  const int bits = info(x.type()).bits;
  const bool fills = kind == Kind::ShiftRight && is_signed(x.type());
  return select(in_range(count, bits), binary(kind, x, count),
                fills ? binary(kind, x, bits - 1) : like(x, 0));
}

/// Exponentiation by squaring, which is exact. A negative power is truncated toward zero.
Expr integer_power(const Expr& base, const Expr& exponent) {
  Expr result = like(base, 1);
  Expr square = base;
  for (int bit = 0; bit < info(exponent.type()).bits; ++bit) {
    const Expr is_set = equal(binary(Kind::ShiftRight, exponent, bit) & 1, 1);
    result = select(is_set, result * square, result);
    square = square * square;
  }
  return select((exponent < 0) & !equal(abs(base), 1), 0, result);
}

Expr power(const Expr& base, const Expr& exponent) {
  const auto constant = cast(DType::Float64, exponent).as_real();
  if (constant == 1) return base;
  if (constant == 2) return base * base;
  if (constant == 3) return base * base * base;
  if (is_integer(base.type()) && is_integer(exponent.type())) return integer_power(base, exponent);
  if (is_float(base.type()) && constant) {
    // `sqrt` vectorises and `pow` does not. But `pow` treats -0 and -infinity as positive.
    Expr root = sqrt(select(equal(base, 0) | equal(base, like(base, -HUGE_VAL)), abs(base), base));
    if (constant == 0.5) return root;
    if (constant == -0.5) return 1 / root;
    if (constant == 1.5) return abs(base) * root;
    if (constant == 0.75) return root * sqrt(root);
    if (constant == -1) return 1 / base;
    if (constant == 4) return (base * base) * (base * base);
  }
  const DType type = base.type() == exponent.type() ? base.type() : DType::Float64;
  return cast(base.type(), binary(Kind::Pow, cast(type, base), cast(type, exponent)));
}

struct BinaryRow {
  std::string_view name;
  Domain domain;
  Expr (*compute)(const Expr& x, const Expr& y);
};

/// The rows are in the order of `BinaryFunction`.
constexpr auto kBinary = std::to_array<BinaryRow>({
    {"add", Domain::Number, primitive<Kind::Add>},
    {"sub", Domain::Number, primitive<Kind::Sub>},
    {"mul", Domain::Number, primitive<Kind::Mul>},
    {"div", Domain::Number, primitive<Kind::Div>},
    {"rem", Domain::Number, primitive<Kind::Rem>},
    {"mod", Domain::Number, modulo},
    {"pow", Domain::Number, power},
    {"min", Domain::Number, primitive<Kind::Min>},
    {"max", Domain::Number, primitive<Kind::Max>},
    {"and", Domain::Bits, primitive<Kind::And>},
    {"or", Domain::Bits, primitive<Kind::Or>},
    {"xor", Domain::Bits, primitive<Kind::Xor>},
    {"shift_left", Domain::Integer, shift<Kind::ShiftLeft>},
    {"shift_right", Domain::Integer, shift<Kind::ShiftRight>},
    {"equal", Domain::Any, primitive<Kind::Equal>},
    {"less", Domain::Number, primitive<Kind::Less>},
    {"less_equal", Domain::Number, primitive<Kind::LessEqual>},
    {"prelu", Domain::Number, [](const Expr& x, const Expr& y) { return select(x < 0, x * y, x); }},
});
static_assert(std::tuple_size_v<decltype(kBinary)> ==
              static_cast<size_t>(BinaryFunction::PRelu) + 1);

}  // namespace

std::string_view Unary::name() const { return kUnary[static_cast<size_t>(function)].name; }

Attributes Unary::attributes() const {
  Attributes result;
  if (alpha != 0) result.push_back({"alpha", real(DType::Float64, alpha)});
  if (beta != 0) result.push_back({"beta", real(DType::Float64, beta)});
  return result;
}

Value Unary::define(Builder& b, const Values& inputs) const {
  const UnaryRow& row = kUnary[static_cast<size_t>(function)];
  common_type(b, inputs, row.domain);
  return map_elements(b, inputs, [&](const Exprs& x) { return row.compute(x[0], *this); });
}

std::string_view Binary::name() const { return kBinary[static_cast<size_t>(function)].name; }

Value Binary::define(Builder& b, const Values& inputs) const {
  const BinaryRow& row = kBinary[static_cast<size_t>(function)];
  if (function == BinaryFunction::PRelu) require_broadcast_to(b, inputs[1], b.shape(inputs[0]));
  if (function == BinaryFunction::Pow) {
    for (const Value input : inputs) common_type(b, {input}, row.domain);
  } else {
    common_type(b, inputs, row.domain);
  }
  const Shape shape = broadcast_shapes(b, b.shape(inputs[0]), b.shape(inputs[1]));
  if (function >= BinaryFunction::Div && function <= BinaryFunction::Mod)
    require_divisors(b, inputs[1], shape);
  if (function == BinaryFunction::Pow) require_integer_powers(b, inputs[0], inputs[1], shape);
  return map_elements(b, inputs, [&](const Exprs& x) { return row.compute(x[0], x[1]); });
}

Expr compute_named(std::string_view name, const Exprs& x) {
  const auto* const unary = std::ranges::find(kUnary, name, &UnaryRow::name);
  if (unary != kUnary.end()) return unary->compute(x.at(0), {});
  const auto* const binary = std::ranges::find(kBinary, name, &BinaryRow::name);
  ensure(binary != kBinary.end(), "a function has a known name");
  return binary->compute(x.at(0), x.at(1));
}

Value Where::define(Builder& b, const Values& inputs) {
  common_type(b, {inputs[0]}, Domain::Boolean);
  common_type(b, {inputs[1], inputs[2]});
  return map_elements(b, inputs, [](const Exprs& x) { return select(x[0], x[1], x[2]); });
}

Value Cast::define(Builder& b, const Values& inputs) const {
  if (b.dtype(inputs[0]) == to) return inputs[0];
  return map_elements(b, inputs, [&](const Exprs& x) { return cast(to, x[0]); });
}

}  // namespace tenon::ops
