#pragma once

// What the operators share that read or write at positions which depend on data.

#include "graph/builder.h"

namespace tenon::ops {

void require_index_type(const Builder& b, Value indices);

/// The position that an element of an index tensor names. It may be out of range.
Expr position_named(const Expr& index, const Expr& size);

/// Requires that `index_at` gives a valid index into `size` elements, everywhere in `extents`.
void require_in_range(Builder& b, const Shape& extents, const Builder::Body& index_at,
                      const Expr& size);

/// Gives zero where an index that is itself loaded is out of range. Indices that are checked need
/// this too, since fusion may run the load before the check.
Expr guarded_load(const Builder& b, Value data, const Exprs& indices);
/// The same for a vector, and a position of any integer type.
Expr look_up(const Builder& b, Value vector, const Expr& position);

Value to_vector(Builder& b, Value x);
Exprs without_axis(const Exprs& entries, int64_t axis);
/// A matrix with a row for each line of `x` along `axis`, as the primitives take.
Value to_rows(Builder& b, Value x, int64_t axis);
/// Where `to_rows` puts the element `at` of a tensor of `shape`.
Exprs position_in_rows(const Exprs& at, const Shape& shape, int64_t axis);

}  // namespace tenon::ops
