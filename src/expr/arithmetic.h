#pragma once

// The functions that build expressions. Each returns the simplest form that it can find. Floats
// are rewritten only where every result stays the same.

#include "expr/expr.h"
#include "support/tensor.h"

namespace tenon {

Expr cast(DType type, const Expr& x);
Expr bitcast(DType type, const Expr& x);
Expr unary(Kind kind, const Expr& x);
/// The operands have one type, except that an index constant takes the type of the other.
Expr binary(Kind kind, const Expr& a, const Expr& b);
Expr mul_add(const Expr& a, const Expr& b, const Expr& c);
Expr select(const Expr& condition, const Expr& a, const Expr& b);
/// A `select` whose arms may hold loads that are in range only when the arm is taken.
Expr guarded(const Expr& condition, const Expr& a, const Expr& b);

/// Rebuilds the operation of `original` on other operands.
Expr with_operands(const Expr& original, const Exprs& operands);

/// A contraction's term or a narrow cast in simpler operations, for code that handles neither.
/// Any other node is returned as it is.
Expr expand(const Expr& node);

inline Expr operator-(const Expr& x) { return unary(Kind::Neg, x); }
inline Expr operator!(const Expr& x) { return unary(Kind::Not, x); }
inline Expr operator+(const Expr& a, const Expr& b) { return binary(Kind::Add, a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return binary(Kind::Sub, a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return binary(Kind::Mul, a, b); }
inline Expr operator/(const Expr& a, const Expr& b) { return binary(Kind::Div, a, b); }
inline Expr operator&(const Expr& a, const Expr& b) { return binary(Kind::And, a, b); }
inline Expr operator|(const Expr& a, const Expr& b) { return binary(Kind::Or, a, b); }
inline Expr operator<(const Expr& a, const Expr& b) { return binary(Kind::Less, a, b); }
inline Expr operator<=(const Expr& a, const Expr& b) { return binary(Kind::LessEqual, a, b); }
inline Expr operator>(const Expr& a, const Expr& b) { return b < a; }
inline Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
inline Expr equal(const Expr& a, const Expr& b) { return binary(Kind::Equal, a, b); }
inline Expr min(const Expr& a, const Expr& b) { return binary(Kind::Min, a, b); }
inline Expr max(const Expr& a, const Expr& b) { return binary(Kind::Max, a, b); }
inline Expr floor_div(const Expr& a, const Expr& b) { return binary(Kind::FloorDiv, a, b); }
inline Expr floor_mod(const Expr& a, const Expr& b) { return binary(Kind::FloorMod, a, b); }
inline Expr ceil_div(const Expr& a, const Expr& b) { return floor_div(a + b - 1, b); }
inline Expr clamp(const Expr& x, const Expr& low, const Expr& high) {
  return min(max(x, low), high);
}
inline Expr in_range(const Expr& x, const Expr& limit) { return (0 <= x) & (x < limit); }
inline Expr is_nan(const Expr& x) { return !equal(x, x); }
inline Expr abs(const Expr& x) { return unary(Kind::Abs, x); }
inline Expr sqrt(const Expr& x) { return unary(Kind::Sqrt, x); }
inline Expr exp(const Expr& x) { return unary(Kind::Exp, x); }
inline Expr log(const Expr& x) { return unary(Kind::Log, x); }

/// The product of some indices; 1 for none.
Expr product(const Exprs& factors);
/// The conjunction of some conditions; true for none.
Expr all_of(const Exprs& conditions);
/// The conditions whose conjunction is `condition`.
Exprs conjuncts(const Expr& condition);

/// The row-major position of `indices` in a tensor of `shape`.
Expr flatten(const Exprs& indices, const Exprs& shape);
/// The inverse of `flatten`.
Exprs unflatten(const Expr& position, const Exprs& shape);

Exprs to_exprs(const Integers& values);
/// The values, if all are constant.
std::optional<Integers> to_integers(const Exprs& values);

/// The element at a row-major position, as a constant.
Expr element_of(const Tensor& tensor, int64_t position);
Tensor tensor_of(DType dtype, Integers shape, const Exprs& constants);

}  // namespace tenon
