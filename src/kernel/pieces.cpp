#include "kernel/pieces.h"

#include <set>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "support/ranges.h"

namespace tenon {

std::vector<Nest> split_at_joins(const Nest& nest) {
  constexpr size_t kMostPieces = 64;
  if (nest.is_reduction()) return {};
  Expr along;
  std::set<int64_t> ends;
  for (const Expr& part : subexpressions(nest.expressions())) {
    if (!part.is(Kind::Guarded) || !part.operand(1).has_loads() || !part.operand(2).has_loads())
      continue;
    const Expr& test = part.operand(0);
    if (!test.is(Kind::Less) || !contains(nest.axes, test.operand(0)) ||
        !test.operand(1).is_constant())
      continue;
    if (!along.defined()) along = test.operand(0);
    if (along == test.operand(0)) ends.insert(test.operand(1).bounds().low);
  }
  if (ends.empty() || ends.size() >= kMostPieces || !along.extent().is_constant()) return {};
  ends.insert(along.extent().bounds().low);

  int64_t start = 0;
  return map(ends, [&](int64_t end) {
    Nest piece = nest;
    const Expr own = axis(along.name(), end - start);
    std::ranges::replace(piece.axes, along, own);
    piece.transform([&](const Expr& expr) { return substitute(expr, {{along, own + start}}); });
    start = end;
    return piece;
  });
}

}  // namespace tenon
