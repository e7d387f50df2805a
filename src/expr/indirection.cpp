#include "expr/indirection.h"

#include "expr/walk.h"

namespace tenon {

bool chases_indices(const Exprs& roots) {
  constexpr int kLongestUsualChain = 4;
  std::unordered_map<Expr, int> depths;
  for (const Expr& part : subexpressions(roots)) {
    if (!part.has_loads()) continue;
    int depth = 0;
    for (const Expr& operand : part.operands()) depth = std::max(depth, depths[operand]);
    depths[part] = depth + (part.is(Kind::Load) ? 1 : 0);
    if (depths[part] > kLongestUsualChain) return true;
  }
  return false;
}

}  // namespace tenon
