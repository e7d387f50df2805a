#include "graph/formula.h"

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "support/ranges.h"
#include "support/text.h"

namespace tenon {

std::string to_string(const TensorType& type) {
  return text("{}[{}]", type.dtype, join(type.shape, ","));
}

void Formula::set_body(const Expr& expr) {
  if (is_reduction() && reducer == Reducer::Sum) {
    body = recognize_contraction(expr);
  } else {
    body = expr.is(Kind::Contract) ? expand(expr) : expr;
  }
}

bool Formula::is_sliding(const Expr& index) const {
  return depends_on_any(index, axes) && depends_on_any(index, reduce_axes);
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

}  // namespace tenon
