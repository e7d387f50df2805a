#include "graph/formula.h"

#include "expr/walk.h"
#include "support/ranges.h"
#include "support/text.h"

namespace tenon {

std::string to_string(const TensorType& type) {
  return text("{}[{}]", type.dtype, join(type.shape, ","));
}

TensorType Formula::type() const { return {body.type(), extents_of(axes)}; }

Values Formula::sources() const {
  Values result;
  for (const Expr& access : loads_in(body)) {
    if (!contains(result, Value{access.source()})) result.push_back({access.source()});
  }
  return result;
}

Exprs Formula::symbols() const {
  const Exprs own = concat(axes, reduce_axes);
  return filter(variables_in(concat(extents_of(own), {body})),
                [&](const Expr& variable) { return !contains(own, variable); });
}

Exprs make_axes(const std::string& prefix, const Shape& extents) {
  Exprs axes;
  for (const Expr& extent : extents)
    axes.push_back(axis(prefix + std::to_string(axes.size()), extent));
  return axes;
}

Shape extents_of(const Exprs& axes) { return map(axes, &Expr::extent); }

Exprs positions_of(const Exprs& axes) {
  return map(axes, [](const Expr& one) { return one.bounds().high == 0 ? Expr(0) : one; });
}

Exprs moving_axes(const Exprs& axes) {
  return filter(axes, [](const Expr& one) { return one.extent() != 1; });
}

Expr viewed_load(const Expr& expr) {
  const bool is_padded =
      expr.is(Kind::Guarded) && !expr.operand(0).has_loads() && expr.operand(2).is_constant();
  const Expr& access = is_padded ? expr.operand(1) : expr;
  if (!access.is(Kind::Load) || std::ranges::any_of(access.operands(), &Expr::has_loads)) return {};
  return access;
}

std::optional<std::pair<Expr, Expr>> contraction_factors(Reducer reducer, const Expr& body) {
  if (reducer != Reducer::Sum || !body.is(Kind::Mul) || !is_float(body.type())) return std::nullopt;
  const Expr& a = body.operand(0);
  const Expr& b = body.operand(1);
  if (a == b || !viewed_load(a).defined() || !viewed_load(b).defined()) return std::nullopt;
  return std::pair(a, b);
}

}  // namespace tenon
