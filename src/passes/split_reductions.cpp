// A task computes whole results, so a long reduction with few of them would leave threads idle:
//
//   result[i] = reduce over k    becomes    partial[part, i] = reduce over the part's k
//                                           result[i]        = reduce over part
//
// The parts follow from the shape alone, so results do not depend on the number of threads.

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "passes/editor.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

std::optional<Formula> split_reduction(Editor& editor, const Formula& formula) {
  constexpr int64_t kMostResults = 64;
  // A product with more results has a template that is worth keeping.
  constexpr int64_t kMostResultsOfAProduct = 4;
  constexpr int64_t kFewestTermsOfAPart = 1 << 15;
  constexpr int64_t kFewestParts = 4;
  constexpr int64_t kMostParts = 64;
  const auto terms = product(extents_of(formula.reduce_axes)).as_integer();
  const int64_t results = product(extents_of(formula.axes)).bounds().high;
  if (!terms || *terms < kFewestParts * kFewestTermsOfAPart ||
      results > (formula.contraction() ? kMostResultsOfAProduct : kMostResults))
    return std::nullopt;
  // The outermost axis that is long enough leaves the parts contiguous.
  const auto whole = std::ranges::find_if(formula.reduce_axes, [](const Expr& one) {
    return one.extent().bounds().low >= kFewestParts;
  });
  if (whole == formula.reduce_axes.end()) return std::nullopt;
  const int64_t extent = whole->extent().bounds().low;
  const int64_t length = ceil_div(extent, std::min(*terms / kFewestTermsOfAPart, kMostParts));
  const Expr part = axis("part", ceil_div(extent, length));
  const Expr within = axis("within", length);
  const Expr position = part * length + positions_of({within})[0];
  Formula partial{concat({part}, formula.axes), {}, formula.reduce_axes, formula.reducer};
  std::ranges::replace(partial.reduce_axes, *whole, within);
  partial.reduce_axes = moving_axes(partial.reduce_axes);
  const Expr term = substitute(open_contraction(formula.body), {{*whole, position}});
  partial.set_body(guarded(position < extent, term, identity(formula.reducer, term.type())));
  return Formula{formula.axes, editor.add(partial), {part}, formula.reducer};
}

}  // namespace

Graph split_reductions(Graph graph, ConstantCache& constant_cache) {
  return Editor::run(std::move(graph), constant_cache, split_reduction);
}

}  // namespace tenon
