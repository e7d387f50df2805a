#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// Elementwise operators of the graph. `kUnary` in elementwise.cpp defines each as a scalar
/// expression, which for the simplest is the `Kind` of the same name.
enum class UnaryFunction : uint8_t {
  Neg,
  Abs,
  Sign,
  Not,
  Reciprocal,
  Sqrt,
  Floor,
  Ceil,
  Round,
  Exp,
  Log,
  Erf,
  Tanh,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  Expm1,
  Log1p,
  IsNan,
  IsInf,  ///< Detects +infinity if alpha is not 0, and -infinity if beta is not 0.
  Relu,
  LeakyRelu,    ///< Slope alpha below zero.
  Elu,          ///< beta * (x > 0 ? x : alpha * (exp(x) - 1))
  HardSigmoid,  ///< alpha * x + beta, clipped to [0, 1].
  HardSwish,
  Sigmoid,
  Softplus,
  Softsign,
  Swish,  ///< x * sigmoid(alpha * x)
  Mish,
  Celu,             ///< x > 0 ? x : alpha * (exp(x / alpha) - 1)
  ThresholdedRelu,  ///< x > alpha ? x : 0
  Shrink,           ///< 0 within alpha of zero; elsewhere, moved toward zero by beta.
  Gelu,
  GeluTanh,
};

struct Unary {
  UnaryFunction function;
  double alpha = 0;
  double beta = 0;

  std::string_view name() const;
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

enum class BinaryFunction : uint8_t {
  Add,
  Sub,
  Mul,
  Div,
  Rem,  ///< Has the sign of the dividend.
  Mod,  ///< Has the sign of the divisor.
  Pow,  ///< Has the type of its base; the exponent's may differ.
  Min,
  Max,
  And,
  Or,
  Xor,
  ShiftLeft,  ///< A count that is negative or too large shifts every bit out.
  ShiftRight,
  Equal,
  Less,
  LessEqual,
  PRelu,
};

/// The inputs broadcast, as in every operator of this file.
struct Binary {
  BinaryFunction function;

  std::string_view name() const;
  static Attributes attributes() { return {}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// Applies the unary or binary operator called `name` to scalars, with alpha and beta of 0.
Expr compute_named(std::string_view name, const Exprs& x);

/// Inputs: condition, value if true, value if false.
struct Where {
  static std::string_view name() { return "where"; }
  static Attributes attributes() { return {}; }
  static Value define(Builder& b, const Values& inputs);
};

struct Cast {
  DType to;

  static std::string_view name() { return "cast"; }
  Attributes attributes() const { return {{"to", to_string(to)}}; }
  Value define(Builder& b, const Values& inputs) const;
};

inline Value apply(Builder& b, UnaryFunction function, Value x) { return b(Unary{function}, {x}); }
inline Value apply(Builder& b, BinaryFunction function, Value x, Value y) {
  return b(Binary{function}, {x, y});
}
inline Value add(Builder& b, Value x, Value y) { return apply(b, BinaryFunction::Add, x, y); }
inline Value sub(Builder& b, Value x, Value y) { return apply(b, BinaryFunction::Sub, x, y); }
inline Value mul(Builder& b, Value x, Value y) { return apply(b, BinaryFunction::Mul, x, y); }
inline Value div(Builder& b, Value x, Value y) { return apply(b, BinaryFunction::Div, x, y); }

/// A scalar of the type of `like`.
inline Value number(Builder& b, Value like, double value) {
  return b.scalar(real(b.dtype(like), value));
}

}  // namespace tenon::ops
