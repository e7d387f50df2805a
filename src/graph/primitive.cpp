#include "graph/primitive.h"

#include <array>

#include "expr/walk.h"
#include "support/ranges.h"

namespace tenon {

Exprs Primitive::symbols() const {
  return filter(variables_in(combine.defined() ? concat(result.shape, {combine}) : result.shape),
                [&](const Expr& one) { return !contains(operands, one); });
}

std::string_view to_string(Primitive::Algorithm algorithm) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"scan", "scatter", "sort", "suppress", "append"});
  return kNames[static_cast<size_t>(algorithm)];
}

}  // namespace tenon
