#include "schedule/cpu/left_rows.h"

#include "support/ranges.h"

namespace tenon::cpu {
namespace {

std::optional<LeftRows> rows_in_place(const Expr& left, const Exprs& reduce_axes,
                                      const Exprs& breaks) {
  const Expr access = viewed_load(left);
  if (!access.defined()) return std::nullopt;
  const bool is_padded = left.is(Kind::Guarded);
  const Expr& position = access.operand(0);
  std::optional<LeftRows> best;
  for (const Expr& inner : reduce_axes) {
    const auto stride = stride_along(position, inner);
    const auto is_axis = [](const Expr& one) { return one.extent().defined(); };
    if (!stride || contains(breaks, inner) || std::ranges::any_of(variables_in({*stride}), is_axis))
      continue;
    if (is_padded &&
        (stride != Expr(1) || !inner.extent().is_constant() || depends_on(left.operand(0), inner)))
      continue;
    if (best && estimate_size(abs(best->stride)) <= estimate_size(abs(*stride))) continue;
    const Exprs outer = filter(reduce_axes, [&](const Expr& one) { return one != inner; });
    best = {access.source(),
            position - *stride * inner,
            guard_of(left),
            fill_of(left),
            *stride,
            concat(outer, {inner}),
            with({}, reduce_axes, reduce_axes)};
  }
  return best;
}

/// Extends the run over an axis that continues it, as a window's taps continue its channels.
bool lengthen_run(LeftRows& rows, const Exprs& breaks) {
  const Expr inner = rows.depth.back();
  const auto next = std::ranges::find_if(rows.depth, [&](const Expr& one) {
    return one != inner && one.extent().is_constant() && !depends_on(rows.inside, one) &&
           !contains(breaks, one) &&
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
  for (Expr* expr : {&position, &inside}) *expr = substitute(*expr, old, values);
  for (auto& [own, value] : spelling) value = substitute(value, old, values);
  depth = concat(concat(take(depth, first), axes), drop(depth, first + values.size()));
}

bool can_read_in_place(const Nest& nest, const Expr& left) {
  return rows_in_place(left, nest.reduce_axes, {}).has_value();
}

LeftRows find_left_rows(ScheduleBuilder& builder, const Nest& nest, const Expr& left,
                        const Exprs& breaks) {
  if (auto rows = rows_in_place(left, nest.reduce_axes, breaks)) {
    while (lengthen_run(*rows, breaks)) {
    }
    return std::move(*rows);
  }
  const Exprs used = filter(nest.axes, [&](const Expr& one) { return depends_on(left, one); });
  const Exprs depth = concat(
      breaks, filter(nest.reduce_axes, [&](const Expr& one) { return !contains(breaks, one); }));
  const Exprs axes = concat(used, depth);
  return {builder.pack({axes, left}),
          flatten(axes, extents_of(axes)) - axes.back(),
          boolean(true),
          integer(left.type(), 0),
          1,
          depth,
          with({}, depth, depth)};
}

}  // namespace tenon::cpu
