#pragma once

#include "expr/walk.h"
#include "graph/formula.h"

namespace tenon::gradient {

/// The points of a formula at which a load reads one given element.
struct Preimage {
  /// The axes that the element decides, in terms of it and of the others.
  Substitution solved;
  /// The others, which may take any value.
  Exprs free;
  /// Where this is false, there is no such point.
  Expr exists;
};

/// Solves `indices == element` for `axes`, if the indices, or their position in a tensor of
/// `shape`, are linear in them.
std::optional<Preimage> find_preimage(const Exprs& axes, const Exprs& indices, const Exprs& element,
                                      const Shape& shape);

}  // namespace tenon::gradient
