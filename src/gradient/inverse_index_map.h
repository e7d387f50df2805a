#pragma once

#include "expr/walk.h"
#include "graph/formula.h"

namespace tenon::gradient {

/// The inverse of a load's index map: the points of a formula at which it reads a given element.
struct InverseIndexMap {
  /// The axes that the element determines, in terms of the element and of the free axes.
  Substitution solved;
  /// The remaining axes, which may take any value.
  Exprs free;
  /// The condition under which such a point exists.
  Expr exists;
};

/// Solves `indices == element` for `axes`, if the indices, or their position in a tensor of
/// `shape`, are linear in them.
std::optional<InverseIndexMap> invert_indices(const Exprs& axes, const Exprs& indices,
                                              const Exprs& element, const Shape& shape);

}  // namespace tenon::gradient
