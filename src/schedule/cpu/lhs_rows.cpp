#include "schedule/cpu/lhs_rows.h"

#include "support/ranges.h"

namespace tenon::cpu {
namespace {

/// Makes the reduction axis with the least stride the segment. A padded lhs needs a contiguous
/// segment of fixed length, since a row of padding stands in for it.
std::optional<LhsRows> rows_in_place(const Expr& lhs, const Exprs& reduce_axes,
                                     const Exprs& group_axes) {
  const Expr access = viewed_load(lhs);
  if (!access.defined()) return std::nullopt;
  const bool is_padded = lhs.is(Kind::Guarded);
  const Expr& position = access.operand(0);
  std::optional<LhsRows> best;
  for (const Expr& inner : reduce_axes) {
    const auto stride = stride_along(position, inner);
    const auto is_axis = [](const Expr& one) { return one.extent().defined(); };
    if (!stride || contains(group_axes, inner) ||
        std::ranges::any_of(variables_in({*stride}), is_axis))
      continue;
    if (is_padded &&
        (stride != Expr(1) || !inner.extent().is_constant() || depends_on(lhs.operand(0), inner)))
      continue;
    if (best && estimate_size(abs(best->stride)) <= estimate_size(abs(*stride))) continue;
    const Exprs outer = filter(reduce_axes, [&](const Expr& one) { return one != inner; });
    best = {access.source(),
            position - *stride * inner,
            guard_of(lhs),
            fill_of(lhs),
            *stride,
            concat(outer, {inner}),
            with({}, reduce_axes, reduce_axes)};
  }
  return best;
}

/// With a long stride along K, each k step reads a cache line for a few elements, and does so again
/// for each panel. A transposed copy then pays. A copy of weights is free, and joins their
/// segments.
bool is_worth_copying(const ScheduleBuilder& builder, const Nest& nest, const LhsRows& rows) {
  constexpr int64_t kShortestStride = 64;
  constexpr int64_t kShortestSide = 32;
  constexpr int64_t kFewestColumns = 96;
  if (builder.part || builder.target.emits_c()) return false;
  if (builder.is_constant(rows.buffer)) return rows.k_axes.size() > 1;
  return rows.k_axes.size() == 1 && estimate_size(rows.stride) >= kShortestStride &&
         estimate_size(rows.segment_length()) >= kShortestSide &&
         estimate_size(nest.axes.back().extent()) >= kFewestColumns;
}

/// Joins the segment with an axis that continues it in memory, such as an unpadded window's taps.
bool lengthen_segment(LhsRows& rows, const Exprs& group_axes) {
  const Expr inner = rows.k_axes.back();
  const auto next = std::ranges::find_if(rows.k_axes, [&](const Expr& one) {
    return one != inner && one.extent().is_constant() && !depends_on(rows.inside, one) &&
           !contains(group_axes, one) &&
           stride_along(rows.position, one) == rows.stride * inner.extent();
  });
  if (next == rows.k_axes.end() || !inner.extent().is_constant()) return false;
  std::rotate(next, next + 1, rows.k_axes.end() - 1);
  const Expr outer = rows.k_axes[rows.k_axes.size() - 2];
  rows.position = substitute(rows.position, {{outer, 0}});
  const Expr joined = axis("segment", outer.extent() * inner.extent());
  rows.reindex(rows.k_axes.size() - 2, unflatten(joined, extents_of({outer, inner})), {joined});
  return true;
}

}  // namespace

void LhsRows::reindex(size_t first, const Exprs& values, const Exprs& axes) {
  const Exprs old = slice(k_axes, first, first + values.size());
  for (Expr* expr : {&position, &inside}) *expr = substitute(*expr, old, values);
  for (auto& [own, value] : nest_axes) value = substitute(value, old, values);
  k_axes = concat(concat(take(k_axes, first), axes), drop(k_axes, first + values.size()));
}

double skippable_share(const Kernel& kernel, const Nest& nest, const Contraction& contraction) {
  constexpr double kLeastShare = 0.1;
  constexpr int64_t kRowsOfATile = 6;
  constexpr int64_t kMostTaps = 64;
  const Expr fill = fill_of(contraction.lhs.view);
  const int weights = contraction.rhs.load().source();
  if (contraction.lhs.zero.defined() || fill != real(fill.type(), 0) ||
      !is_float(contraction.lhs.type) || !kernel.is_constant(weights) ||
      kernel.buffers[weights].may_be_infinite || contraction.rhs.scale.defined())
    return 0;
  double kept = 1;
  // Each test bounds `position + tap * dilation` on one side.
  for (const Expr& test : conjuncts(guard_of(contraction.lhs.view))) {
    const auto is_tested = [&](const Expr& one) { return depends_on(test, one); };
    const Exprs rows = filter(contraction.rows, is_tested);
    const Exprs taps = filter(nest.reduce_axes, is_tested);
    if (!is_comparison(test.kind()) || rows.size() != 1 || taps.size() != 1) continue;
    const auto dilation = stride_along(test.operand(1) - test.operand(0), taps[0]);
    const int64_t count = taps[0].extent().bounds().high;
    if (!dilation || !dilation->is_constant() || count > kMostTaps) continue;
    const int64_t step = std::abs(dilation->bounds().low);
    const int64_t length = estimate_size(rows[0].extent());
    // A tile runs along the last axis, so there it needs several rows in padding.
    const int64_t straddled = rows[0] == contraction.rows.back() ? kRowsOfATile - 1 : 0;
    int64_t skipped = 0;
    for (int64_t tap = 1; step > 1 && tap <= count / 2; ++tap)
      skipped += std::clamp<int64_t>((tap * step) - straddled, 0, length);
    kept *= 1 - (static_cast<double>(skipped) / static_cast<double>(count * length));
  }
  return 1 - kept < kLeastShare ? 0 : 1 - kept;
}

bool can_read_in_place(const Nest& nest, const Expr& lhs) {
  return rows_in_place(lhs, nest.reduce_axes, {}).has_value();
}

LhsRows with_longest_segments(LhsRows rows) {
  while (rows.k_axes.size() > 1 &&
         lengthen_segment(rows, take(rows.k_axes, rows.k_axes.size() - 2))) {
  }
  return rows;
}

LhsRows find_lhs_rows(ScheduleBuilder& builder, const Nest& nest, const Expr& lhs,
                      const Exprs& group_axes) {
  if (auto rows = rows_in_place(lhs, nest.reduce_axes, group_axes)) {
    while (lengthen_segment(*rows, group_axes)) {
    }
    if (!group_axes.empty() || !is_worth_copying(builder, nest, *rows)) return std::move(*rows);
  }
  const Exprs used = filter(nest.axes, [&](const Expr& one) { return depends_on(lhs, one); });
  const Exprs k_axes =
      concat(group_axes,
             filter(nest.reduce_axes, [&](const Expr& one) { return !contains(group_axes, one); }));
  const Exprs axes = concat(used, k_axes);
  return {builder.pack({axes, lhs}),
          flatten(axes, extents_of(axes)) - axes.back(),
          boolean(true),
          integer(lhs.type(), 0),
          1,
          k_axes,
          with({}, k_axes, k_axes)};
}

}  // namespace tenon::cpu
