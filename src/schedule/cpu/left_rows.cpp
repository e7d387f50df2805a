#include "schedule/cpu/left_rows.h"

#include "support/ranges.h"

namespace tenon::cpu {
namespace {

std::optional<LeftRows> rows_in_place(const Contraction& contraction, const Exprs& reduce_axes) {
  const Expr& left = contraction.left;
  const Expr access = viewed_load(left);
  const bool is_padded = left.is(Kind::Guarded);
  if (is_padded && left.operand(2) != real(left.type(), 0)) return std::nullopt;
  const Expr& position = access.operand(0);
  std::optional<LeftRows> best;
  for (const Expr& inner : reduce_axes) {
    const auto stride = stride_along(position, inner);
    const auto is_axis = [](const Expr& one) { return one.extent().defined(); };
    if (!stride || std::ranges::any_of(variables_in({*stride}), is_axis)) continue;
    if (is_padded &&
        (stride != Expr(1) || !inner.extent().is_constant() || depends_on(left.operand(0), inner)))
      continue;
    if (best && typical(abs(best->stride)) <= typical(abs(*stride))) continue;
    const Exprs outer = filter(reduce_axes, [&](const Expr& one) { return one != inner; });
    best = {
        access.source(), position - *stride * inner, is_padded ? left.operand(0) : boolean(true),
        *stride,         concat(outer, {inner}),     contraction.right};
  }
  return best;
}

/// Extends the run over an axis that continues it, as a window's taps continue its channels.
bool lengthen_run(LeftRows& rows) {
  const Expr inner = rows.depth.back();
  const auto next = std::ranges::find_if(rows.depth, [&](const Expr& one) {
    return one != inner && one.extent().is_constant() && !depends_on(rows.inside, one) &&
           stride_along(rows.position, one) == rows.stride * inner.extent();
  });
  if (next == rows.depth.end() || !inner.extent().is_constant()) return false;
  std::rotate(next, next + 1, rows.depth.end() - 1);
  const Expr outer = rows.depth[rows.depth.size() - 2];
  rows.position = substitute(rows.position, {{outer, 0}});
  const Expr whole = axis("run", outer.extent() * inner.extent());
  rows.respell(rows.depth.size() - 2, unflatten(whole, extents_of({outer, inner})), {whole});
  return true;
}

}  // namespace

void LeftRows::respell(size_t first, const Exprs& values, const Exprs& axes) {
  const Exprs old = slice(depth, first, first + values.size());
  for (Expr* expr : {&position, &inside, &right}) *expr = substitute(*expr, old, values);
  depth = concat(concat(take(depth, first), axes), drop(depth, first + values.size()));
}

LeftRows find_left_rows(Sketch& sketch, const Nest& nest, const Contraction& contraction) {
  if (auto rows = rows_in_place(contraction, nest.reduce_axes)) {
    while (lengthen_run(*rows)) {
    }
    return std::move(*rows);
  }
  const Exprs used =
      filter(nest.axes, [&](const Expr& one) { return depends_on(contraction.left, one); });
  const Exprs axes = concat(used, nest.reduce_axes);
  return {sketch.pack({axes, contraction.left}),
          flatten(axes, extents_of(axes)) - axes.back(),
          boolean(true),
          1,
          nest.reduce_axes,
          contraction.right};
}

}  // namespace tenon::cpu
