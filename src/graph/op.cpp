#include "graph/op.h"

#include "support/ranges.h"

namespace tenon {

Exprs Op::expressions() const {
  Exprs all;
  for (const Attribute& attribute : attributes()) {
    if (const auto* one = std::get_if<Expr>(&attribute.value)) all.push_back(*one);
    if (const auto* many = std::get_if<Exprs>(&attribute.value)) all = concat(all, *many);
  }
  return all;
}

}  // namespace tenon
