#include "ops/indices.h"

#include "ops/movement.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {

Expr wrap_index(const Expr& index, const Expr& size) {
  if (index.is_constant()) {
    const Expr value = clamp(cast(DType::Index, index), -kLargestSize - 1, kLargestSize);
    return select(value < 0, value + size, value);
  }
  const Expr wide = cast(DType::Int64, index);
  return cast(DType::Index, select(wide < 0, wide + cast(DType::Int64, size), wide));
}

void require_in_range(Builder& b, const Shape& extents, const Builder::Body& index_at,
                      const Expr& size) {
  b.require_everywhere(
      extents, [&](const Exprs& at) { return in_range(wrap_index(index_at(at), size), size); },
      Message("an index is out of range for an axis of size {}", size));
}

Expr guarded_load(const Builder& b, Value data, const Exprs& indices) {
  const Shape shape = b.shape(data);
  Expr safe = boolean(true);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (indices[axis].has_loads()) safe = safe & in_range(indices[axis], shape[axis]);
  }
  return guarded(safe, b.load(data, indices), integer(b.dtype(data), 0));
}

void require_index_type(const Builder& b, Value indices) {
  if (!is_signed(b.dtype(indices)))
    model_error("indices are signed integers, not {}", b.dtype(indices));
}

Expr look_up(const Builder& b, Value vector, const Expr& position) {
  return guarded_load(b, vector, {cast(DType::Index, position)});
}

Value to_vector(Builder& b, Value x) { return b(Reshape{{product(b.shape(x))}}, {x}); }

Exprs without_axis(const Exprs& entries, int64_t axis) {
  return concat(take(entries, axis), drop(entries, axis + 1));
}

Value to_rows(Builder& b, Value x, int64_t axis) {
  const Shape shape = b.shape(x);
  const Integers order = concat(concat(iota(0, axis), iota(axis + 1, b.rank(x))), {axis});
  return b(Reshape{{product(without_axis(shape, axis)), shape[axis]}}, {b(Transpose{order}, {x})});
}

Exprs position_in_rows(const Exprs& at, const Shape& shape, int64_t axis) {
  return {flatten(without_axis(at, axis), without_axis(shape, axis)), at[axis]};
}

}  // namespace tenon::ops
