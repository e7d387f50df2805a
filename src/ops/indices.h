#pragma once

// Helpers for the operators that read or write at data-dependent positions.

#include "graph/builder.h"

namespace tenon::ops {

void require_index_type(const Builder& b, Value indices);

/// Adds `size` to a negative index. The result may still be out of range.
Expr wrap_index(const Expr& index, const Expr& size);

/// Requires that `index_at` gives a valid index into `size` elements, everywhere in `extents`.
void require_in_range(Builder& b, const Shape& extents, const Builder::Body& index_at,
                      const Expr& size);

/// Loads an element, or gives zero if a data-dependent index is out of range. Checked indices need
/// this guard too, since fusion may run the load before the check.
Expr guarded_load(const Builder& b, Value data, const Exprs& indices);
/// A `guarded_load` from a vector, at a position of any integer type.
Expr look_up(const Builder& b, Value vector, const Expr& position);

Value to_vector(Builder& b, Value x);
Exprs without_axis(const Exprs& entries, int64_t axis);
/// Rearranges `x` into a matrix whose rows run along `axis`, which is the form that primitives
/// take.
Value to_rows(Builder& b, Value x, int64_t axis);
/// The row and column at which `to_rows` puts element `at` of a tensor of `shape`.
Exprs position_in_rows(const Exprs& at, const Shape& shape, int64_t axis);

}  // namespace tenon::ops
