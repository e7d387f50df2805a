#pragma once

// A contraction is a sum of products of two tensors' elements: a matrix product, a convolution or
// an einsum. Its term is one expression node, `Kind::Contract`, which holds two typed operands.
//
// `recognize_contraction` is the only code that looks for a product in scalar arithmetic. Rewrites
// carry the node along, and passes and templates read its operands with `contraction_term`.

#include "expr/expr.h"

namespace tenon {

// A view is a load whose indices read no memory. It may be padded: `guarded(inside, load, fill)`,
// where `inside` reads no memory and `fill` is a constant.

/// The load of a view. Undefined if `expr` is not a view.
Expr viewed_load(const Expr& expr);
/// The condition under which a view is its load: true if it is not padded.
Expr guard_of(const Expr& view);
/// The value of a view's padding: 0 if it is not padded.
Expr fill_of(const Expr& view);

/// A number that is stored in few bits, and stands for `(codes - zero) * scale`.
struct QuantizedView {
  /// An integer of 8 or 16 bits, or a view of a 16-bit float.
  Expr codes;
  /// The zero point and the scale. Either is undefined if it changes nothing.
  Expr zero = {};
  Expr scale = {};

  Expr decoded(DType type) const;
};

/// Splits a float32 or an int32 that is computed as `QuantizedView::decoded` computes it.
std::optional<QuantizedView> quantized_view_of(const Expr& number);

/// One side of a contraction: a view, converted to `type` and perhaps dequantised.
struct Operand {
  Expr view;
  DType type = view.defined() ? view.type() : DType::Float32;
  /// As in `QuantizedView`.
  Expr zero = {};
  Expr scale = {};

  Expr load() const { return viewed_load(view); }
  /// The number that is multiplied.
  Expr value() const { return QuantizedView{view, zero, scale}.decoded(type); }
  bool is_padded() const { return view.is(Kind::Guarded); }
  /// Whether the elements are multiplied as they are stored.
  bool is_plain() const { return view.type() == type; }
  /// Whether the elements are converted to `type`, with no zero point or scale.
  bool is_widened() const { return !is_plain() && !zero.defined() && !scale.defined(); }
};

enum class Multiplication : uint8_t {
  Arithmetic,
  /// For binary networks: the number of bits in which two uint16 differ, as an int32.
  DifferingBits,
};

/// What a contraction sums.
struct ContractionTerm {
  Operand lhs;
  Operand rhs;
  Multiplication multiplication = Multiplication::Arithmetic;

  /// The node. If an operand is not a view, or the two are the same, this is `arithmetic()`.
  Expr expr() const;
  /// The term as ordinary scalar operations.
  Expr arithmetic() const;
  /// Whether both operands are integers that an int16 holds, and are only widened to int32.
  bool multiplies_narrow_integers() const;
};

/// The operands of a `Kind::Contract` node, and nothing for any other expression.
std::optional<ContractionTerm> contraction_term(const Expr& term);

/// A `Kind::Contract` node as ordinary scalar operations. Any other expression stays as it is.
Expr open_contraction(const Expr& term);

/// A `Kind::Contract` node, if a sum of `term` is a contraction in floats or in int32.
/// Otherwise `term` itself.
Expr recognize_contraction(const Expr& term);

namespace detail {
/// The node `original` with other operands, for `with_operands`.
Expr with_contraction_operands(const Expr& original, const Exprs& operands);
}  // namespace detail

}  // namespace tenon
