#include "expr/contraction.h"

#include <algorithm>

#include "expr/arithmetic.h"
#include "expr/narrow.h"
#include "support/ranges.h"

namespace tenon {
namespace {

// The node has three expressions for each operand: its view, its zero point and its scale. The last
// two have the operand's type, and are 0 and 1 where it has none.
constexpr size_t kPartsOfAnOperand = 3;

Exprs parts_of(const Operand& operand) {
  return {operand.view, operand.zero.defined() ? operand.zero : integer(operand.type, 0),
          operand.scale.defined() ? operand.scale : integer(operand.type, 1)};
}

ContractionTerm term_of(const Expr& node, const Exprs& parts) {
  const auto operand_at = [&](size_t first) {
    const Expr& zero = parts[first + 1];
    const Expr& scale = parts[first + 2];
    const DType type = zero.type();
    return Operand{parts[first], type, zero == integer(type, 0) ? Expr() : zero,
                   scale == integer(type, 1) ? Expr() : scale};
  };
  return {operand_at(0), operand_at(kPartsOfAnOperand),
          static_cast<Multiplication>(node.node()->payload)};
}

/// Matches `cast(codes)` and `cast(codes) - zero`, for integer codes.
std::optional<QuantizedView> as_unscaled(const Expr& number) {
  const bool has_zero = number.is(Kind::Sub);
  const Expr& wide = has_zero ? number.operand(0) : number;
  if (!wide.is(Kind::Cast)) return std::nullopt;
  const Expr& codes = wide.operand(0);
  if (!is_integer(codes.type()) || byte_size(codes.type()) > 2) return std::nullopt;
  return QuantizedView{codes, has_zero ? number.operand(1) : Expr()};
}

Operand as_operand(const Expr& number) {
  const QuantizedView stored = quantized_view_of(number).value_or(QuantizedView{number});
  return {stored.codes, number.type(), stored.zero, stored.scale};
}

}  // namespace

Expr viewed_load(const Expr& expr) {
  const bool is_padded =
      expr.is(Kind::Guarded) && !expr.operand(0).has_loads() && expr.operand(2).is_constant();
  const Expr& access = is_padded ? expr.operand(1) : expr;
  if (!access.is(Kind::Load) || std::ranges::any_of(access.operands(), &Expr::has_loads)) return {};
  return access;
}

Expr guard_of(const Expr& view) { return view.is(Kind::Guarded) ? view.operand(0) : boolean(true); }

Expr fill_of(const Expr& view) {
  return view.is(Kind::Guarded) ? view.operand(2) : integer(view.type(), 0);
}

Expr QuantizedView::decoded(DType type) const {
  const Expr steps = zero.defined() ? cast(type, codes) - zero : cast(type, codes);
  return scale.defined() ? steps * scale : steps;
}

std::optional<QuantizedView> quantized_view_of(const Expr& number) {
  if (number.type() != DType::Float32 && number.type() != DType::Int32) return std::nullopt;
  if (number.is(Kind::Cast) && is_16_bit_float(number.operand(0).type())) {
    const Expr& half = number.operand(0);
    return viewed_load(half).defined() ? std::optional(QuantizedView{half}) : std::nullopt;
  }
  if (!number.is(Kind::Mul)) return as_unscaled(number);
  for (const size_t i : {0, 1}) {
    if (const auto steps = as_unscaled(number.operand(i)))
      return QuantizedView{steps->codes, steps->zero, number.operand(1 - i)};
  }
  return std::nullopt;
}

Expr ContractionTerm::expr() const {
  if (!lhs.load().defined() || !rhs.load().defined() || lhs.value() == rhs.value())
    return arithmetic();
  const DType type = multiplication == Multiplication::Arithmetic ? lhs.type : DType::Int32;
  return detail::intern(Kind::Contract, type, concat(parts_of(lhs), parts_of(rhs)),
                        static_cast<int64_t>(multiplication));
}

Expr ContractionTerm::arithmetic() const {
  if (multiplication == Multiplication::Arithmetic) return lhs.value() * rhs.value();
  return cast(DType::Int32, unary(Kind::PopCount, binary(Kind::Xor, lhs.value(), rhs.value())));
}

bool ContractionTerm::multiplies_narrow_integers() const {
  const auto is_narrow_integer = [](const Operand& operand) {
    return operand.type == DType::Int32 && operand.is_widened() &&
           operand.view.type() != DType::UInt16;
  };
  return is_narrow_integer(lhs) && is_narrow_integer(rhs);
}

std::optional<ContractionTerm> contraction_term(const Expr& term) {
  if (!term.defined() || !term.is(Kind::Contract)) return std::nullopt;
  return term_of(term, term.operands());
}

Expr open_contraction(const Expr& term) {
  return term.is(Kind::Contract) ? term_of(term, term.operands()).arithmetic() : term;
}

Expr recognize_contraction(const Expr& term) {
  if (!term.is(Kind::Mul) || (!is_float(term.type()) && term.type() != DType::Int32)) return term;
  const Expr node =
      ContractionTerm{as_operand(term.operand(0)), as_operand(term.operand(1))}.expr();
  return node.is(Kind::Contract) ? node : term;
}

Expr detail::with_contraction_operands(const Expr& original, const Exprs& operands) {
  return term_of(original, operands).expr();
}

}  // namespace tenon
