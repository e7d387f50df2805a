#include "kernel/axes.h"

#include "expr/arithmetic.h"
#include "expr/walk.h"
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

/// The nest with `count` of its axes, from `first`, spelt as `values` of `replacements`.
Nest respell(Nest nest, Exprs Nest::* list, size_t first, const Exprs& values,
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
      const Exprs halves{axis(axes[i].name(), floor_div(axes[i].extent(), size)),
                         axis(axes[i].name(), size)};
      if (moving_axes(halves).size() < 2) continue;
      nest = respell(nest, list, i, {halves[0] * size + halves[1]}, halves);
      return true;
    }
  }
  return false;
}

void merge_all(Nest& nest, Exprs Nest::* list) {
  for (size_t i = (nest.*list).size(); i-- > 1;) {
    const Exprs pair = slice(nest.*list, i - 1, i + 1);
    const Expr whole = axis(pair[0].name(), product(extents_of(pair)));
    Nest merged = respell(nest, list, i - 1, unflatten(whole, extents_of(pair)), {whole});
    const auto divides_it = [&](const Expr& division) { return depends_on(division, whole); };
    if (std::ranges::none_of(divisions_in(merged), divides_it)) nest = std::move(merged);
  }
}

}  // namespace

void simplify_axes(Nest& nest) {
  constexpr int kMostSplits = 8;
  for (const auto list : {&Nest::axes, &Nest::reduce_axes}) {
    for (size_t i = (nest.*list).size(); i-- > 0;) {
      if ((nest.*list)[i].extent() == 1) nest = respell(nest, list, i, {0}, {});
    }
    for (int splits = 0; splits < kMostSplits && split_one(nest, list);) ++splits;
    merge_all(nest, list);
  }
}

}  // namespace tenon
