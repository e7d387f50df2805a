#include "graph/primitive.h"

#include <array>

#include "expr/walk.h"
#include "support/ranges.h"

namespace tenon {

Exprs Primitive::symbols() const {
  const Exprs all_sizes = concat(result.shape, sizes);
  return filter(variables_in(combine.defined() ? concat(all_sizes, {combine}) : all_sizes),
                [&](const Expr& one) { return !contains(operands, one); });
}

std::string_view to_string(Primitive::Algorithm algorithm) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"scan", "scatter", "sort", "suppress", "update", "attend"});
  return kNames[static_cast<size_t>(algorithm)];
}

}  // namespace tenon
