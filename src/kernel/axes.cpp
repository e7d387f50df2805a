#include "kernel/axes.h"

#include "expr/arithmetic.h"
#include "expr/estimate.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// Splitting the innermost axis finer than this would waste most of each vector.
constexpr int64_t kShortestVectorAxis = 8;

Exprs divisions_in(const Nest& nest) {
  return filter(subexpressions(nest.expressions()), [](const Expr& part) {
    return part.type() == DType::Index && (part.is(Kind::FloorDiv) || part.is(Kind::FloorMod));
  });
}

/// The nest with `count` of its axes, from `first`, replaced by the axes `replacements`. `values`
/// gives each old axis in terms of those.
Nest reindex(Nest nest, Exprs Nest::* list, size_t first, const Exprs& values,
             const Exprs& replacements) {
  Exprs& axes = nest.*list;
  const Exprs old = slice(axes, first, first + values.size());
  axes = concat(concat(take(axes, first), replacements), drop(axes, first + values.size()));
  nest.transform([&](const Expr& expr) { return substitute(expr, old, values); });
  return nest;
}

bool split_one(Nest& nest, Exprs Nest::* list) {
  const Exprs divisions = divisions_in(nest);
  const Exprs axes = nest.*list;
  for (size_t i = 0; i < axes.size(); ++i) {
    for (const Expr& division : divisions) {
      const Expr& size = division.operand(1);
      if (division.operand(0) != axes[i] || size.has_loads() || size.bounds().low < 0) continue;
      if (size.bounds().high == 0 || floor_mod(axes[i].extent(), size) != 0) continue;
      if (list == &Nest::axes && i + 1 == axes.size() && size.bounds().high < kShortestVectorAxis)
        continue;
      const Exprs parts{axis(axes[i].name(), floor_div(axes[i].extent(), size)),
                        axis(axes[i].name(), size)};
      if (moving_axes(parts).size() < 2) continue;
      nest = reindex(nest, list, i, {parts[0] * size + parts[1]}, parts);
      return true;
    }
  }
  return false;
}

/// The nest with an axis and the one before it as one.
Nest merged_at(const Nest& nest, Exprs Nest::* list, size_t position) {
  const Exprs pair = slice(nest.*list, position - 1, position + 1);
  const Expr merged = axis(pair[0].name(), product(extents_of(pair)));
  return reindex(nest, list, position - 1, unflatten(merged, extents_of(pair)), {merged});
}

bool divides(const Nest& nest, const Expr& one) {
  return std::ranges::any_of(divisions_in(nest),
                             [&](const Expr& division) { return depends_on(division, one); });
}

void merge_all(Nest& nest, Exprs Nest::* list) {
  for (size_t i = (nest.*list).size(); i-- > 1;) {
    // An axis of extent 0 or 1 would vanish into any other, and make its extent symbolic.
    if (((nest.*list)[i - 1].extent() <= 1).is_true()) continue;
    Nest merged = merged_at(nest, list, i);
    if (!divides(merged, (merged.*list)[i - 1])) nest = std::move(merged);
  }
}

void put_contiguous_axis_last(Nest& nest) {
  const auto run_length = [&](const Expr& one) {
    return reads_contiguously(nest, one) ? estimate_size(one.extent()) : 0;
  };
  Exprs& axes = nest.reduce_axes;
  const auto longest = std::ranges::max_element(axes, {}, run_length);
  if (run_length(*longest) >= std::max(kShortestVectorAxis, run_length(axes.back()) + 1))
    std::rotate(longest, longest + 1, axes.end());
}

/// Cuts a nest whose axis `along` runs from the first of `bounds` to the last. Cutting in halves
/// visits each of a concatenation's tests only a few times.
void split_between(const Nest& nest, const Expr& along, const Exprs& bounds,
                   std::vector<Nest>& pieces) {
  if (bounds.size() == 2) {
    pieces.push_back(nest);
    return;
  }
  const size_t middle = bounds.size() / 2;
  for (const Exprs& half : {take(bounds, middle + 1), drop(bounds, middle)}) {
    const Expr own = axis(along.name(), half.back() - half.front());
    Nest piece = nest;
    std::ranges::replace(piece.axes, along, own);
    piece.transform([&](const Expr& expr) {
      return substitute(expr, {{along, own + half.front() - bounds.front()}});
    });
    split_between(piece, own, half, pieces);
  }
}

}  // namespace

void simplify_axes(Nest& nest) {
  constexpr int kMostSplits = 8;
  for (const auto list : {&Nest::axes, &Nest::reduce_axes}) {
    for (size_t i = (nest.*list).size(); i-- > 0;) {
      if ((nest.*list)[i].extent() == 1) nest = reindex(nest, list, i, {0}, {});
    }
    for (int splits = 0; splits < kMostSplits && split_one(nest, list);) ++splits;
    merge_all(nest, list);
  }
  if (nest.reduce_axes.size() > 1) put_contiguous_axis_last(nest);
}

void bind_axes(Nest& nest, size_t count, const Expr& position) {
  const Exprs bound = take(nest.axes, count);
  const Exprs values = unflatten(position, extents_of(bound));
  nest.axes = drop(nest.axes, count);
  nest.transform([&](const Expr& expr) { return substitute(expr, bound, values); });
}

void merge_columns(Nest& nest, const IsConstant& is_constant) {
  for (size_t last = nest.axes.size(); last-- > 1;) {
    const auto contraction = as_contraction(nest, is_constant);
    if (!contraction || !is_constant(contraction->rhs.load().source()) ||
        depends_on(contraction->lhs.value(), nest.axes[last - 1]) ||
        !contains(contraction->batch, nest.axes[last - 1])) {
      return;
    }
    Nest merged = merged_at(nest, &Nest::axes, last);
    if (divides({merged.axes, merged.writes}, merged.axes.back())) return;
    nest = std::move(merged);
  }
}

Substitution join_group_axis(Nest& nest, const Contraction& contraction) {
  const Expr& group = contraction.batch[0];
  const Expr& outputs = contraction.column.extent();
  const Expr column = axis("column", group.extent() * outputs);
  Substitution by_column{{group, floor_div(column, outputs)},
                         {contraction.column, floor_mod(column, outputs)}};
  nest.axes = concat(contraction.rows, {column});
  nest.transform([&](const Expr& expr) { return substitute(expr, by_column); });
  return by_column;
}

std::vector<Nest> split_at_joins(const Nest& nest) {
  if (nest.is_reduction()) return {};
  Expr along;
  Exprs ends;
  for (const Expr& part : subexpressions(nest.expressions())) {
    if (!part.is(Kind::Guarded) || !part.operand(1).has_loads() || !part.operand(2).has_loads())
      continue;
    const Expr& test = part.operand(0);
    if (!test.is(Kind::Less) || !contains(nest.axes, test.operand(0)) || test.has_loads() ||
        depends_on_any(test.operand(1), nest.axes))
      continue;
    if (!along.defined()) along = test.operand(0);
    if (along == test.operand(0) && !contains(ends, test.operand(1)))
      ends.push_back(test.operand(1));
  }
  if (ends.empty()) return {};
  std::vector<std::pair<int64_t, Expr>> sorted =
      map(ends, [](const Expr& end) { return std::pair(estimate_size(end), end); });
  std::ranges::sort(sorted, {}, [](const auto& one) { return one.first; });
  Exprs bounds = concat({0}, map(sorted, [](const auto& one) { return one.second; }));
  bounds.push_back(along.extent());
  const auto is_disordered = [](const Expr& a, const Expr& b) { return !(a <= b).is_true(); };
  if ((!to_integers(bounds) && ends.size() < kMostPiecesInAKernel) ||
      std::ranges::adjacent_find(bounds, is_disordered) != bounds.end())
    return {};
  std::vector<Nest> pieces;
  split_between(nest, along, bounds, pieces);
  return pieces;
}

}  // namespace tenon
