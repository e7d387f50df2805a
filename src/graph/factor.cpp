#include "graph/factor.h"

#include <algorithm>

#include "expr/arithmetic.h"
#include "expr/narrow.h"

namespace tenon {
namespace {

std::optional<QuantizedView> unscaled_coding(const Expr& number) {
  const bool has_zero = number.is(Kind::Sub);
  const Expr& wide = has_zero ? number.operand(0) : number;
  if (!wide.is(Kind::Cast)) return std::nullopt;
  const Expr& codes = wide.operand(0);
  if (!is_integer(codes.type()) || byte_size(codes.type()) > 2) return std::nullopt;
  return QuantizedView{codes, has_zero ? number.operand(1) : Expr()};
}

}  // namespace

Expr QuantizedView::decoded(DType type) const {
  const Expr steps = zero.defined() ? cast(type, codes) - zero : cast(type, codes);
  return scale.defined() ? steps * scale : steps;
}

std::optional<QuantizedView> quantized_view_of(const Expr& number) {
  if (number.type() != DType::Float32 && number.type() != DType::Int32) return std::nullopt;
  if (number.is(Kind::Bitcast)) {
    const Expr half = half_of(number);
    if (!half.defined() || !viewed_load(half).defined()) return std::nullopt;
    return QuantizedView{half};
  }
  if (!number.is(Kind::Mul)) return unscaled_coding(number);
  for (const size_t i : {0, 1}) {
    if (const auto steps = unscaled_coding(number.operand(i)))
      return QuantizedView{steps->codes, steps->zero, number.operand(1 - i)};
  }
  return std::nullopt;
}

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

Expr view_of(const Expr& factor) {
  return quantized_view_of(factor).value_or(QuantizedView{factor}).codes;
}

Expr differing_bits(const Expr& a, const Expr& b) {
  return cast(DType::Int32, unary(Kind::PopCount, binary(Kind::Xor, a, b)));
}

std::optional<std::pair<Expr, Expr>> contraction_factors(Reducer reducer, const Expr& body) {
  const bool counts_bits = body.is(Kind::Cast) && body.operand(0).is(Kind::PopCount);
  const Expr& product = counts_bits ? body.operand(0).operand(0) : body;
  if (reducer != Reducer::Sum || !product.is(counts_bits ? Kind::Xor : Kind::Mul) ||
      (!is_float(body.type()) && body.type() != DType::Int32)) {
    return std::nullopt;
  }
  const Expr& a = product.operand(0);
  const Expr& b = product.operand(1);
  if (a == b || !load_of(a).defined() || !load_of(b).defined()) return std::nullopt;
  return std::pair(a, b);
}

std::optional<std::pair<Expr, Expr>> contraction_views(Reducer reducer, const Expr& body) {
  const auto factors = contraction_factors(reducer, body);
  if (!factors) return std::nullopt;
  return std::pair(view_of(factors->first), view_of(factors->second));
}

}  // namespace tenon
