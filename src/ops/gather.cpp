#include "ops/gather.h"

#include "ops/checks.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

/// The position that an element of an index tensor names. It may be out of range.
Expr position_named(const Expr& index, const Expr& size) {
  if (index.is_constant()) {
    const Expr value = clamp(cast(DType::Index, index), -kLargestSize - 1, kLargestSize);
    return select(value < 0, value + size, value);
  }
  const Expr wide = cast(DType::Int64, index);
  return cast(DType::Index, select(wide < 0, wide + cast(DType::Int64, size), wide));
}

/// Requires that `index_at` gives a valid index into `size` elements, everywhere in `extents`.
void require_in_range(Builder& b, const Shape& extents, const Builder::Body& index_at,
                      const Expr& size) {
  b.require_everywhere(
      extents, [&](const Exprs& at) { return in_range(position_named(index_at(at), size), size); },
      Message("an index is out of range for an axis of size {}", size));
}

/// The load is guarded as well as checked, since fusion may run it before the check.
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

}  // namespace

Value Gather::define(Builder& b, const Values& inputs) const {
  const Value data = inputs[0];
  const Value indices = inputs[1];
  require_index_type(b, indices);
  const Shape from = b.shape(data);
  const auto index_at = [&](const Exprs& at) { return b.load(indices, at); };
  require_in_range(b, b.shape(indices), index_at, from[axis]);

  const int64_t after = axis + b.rank(indices);
  const Shape shape = concat(concat(take(from, axis), b.shape(indices)), drop(from, axis + 1));
  return b.compute(shape, [&](const Exprs& at) {
    const Expr position = position_named(index_at(slice(at, axis, after)), from[axis]);
    return guarded_load(b, data, concat(concat(take(at, axis), {position}), drop(at, after)));
  });
}

Value GatherElements::define(Builder& b, const Values& inputs) const {
  const Value data = inputs[0];
  const Value indices = inputs[1];
  require_index_type(b, indices);
  const Shape from = b.shape(data);
  const Shape shape = b.shape(indices);
  const Message misfit("indices of shape {} do not fit data of shape {}", shape, from);
  b.require(boolean(shape.size() == from.size()), misfit);
  for (int64_t each = 0; each < std::ssize(shape); ++each) {
    if (each != axis) b.require(shape[each] <= from[each], misfit);
  }
  require_in_range(b, shape, [&](const Exprs& at) { return b.load(indices, at); }, from[axis]);
  return b.compute(shape, [&](Exprs at) {
    at[axis] = position_named(b.load(indices, at), from[axis]);
    return guarded_load(b, data, at);
  });
}

Value GatherNd::define(Builder& b, const Values& inputs) const {
  const Value data = inputs[0];
  const Value indices = inputs[1];
  require_index_type(b, indices);
  require_rank_at_least(b, indices, 1);
  const Shape from = b.shape(data);
  const Shape points = take(b.shape(indices), b.rank(indices) - 1);
  const auto depth = b.shape(indices).back().as_integer();
  if (!depth) unsupported("the indices' last size decides the result's rank, so it must be fixed");
  const Message misfit("indices of shape {} with {} batch axes do not fit data of shape {}",
                       b.shape(indices), batch_rank, from);
  b.require(boolean(batch_rank >= 0 && batch_rank <= std::ssize(points) &&
                    batch_rank + *depth <= std::ssize(from)),
            misfit);
  for (int64_t axis = 0; axis < batch_rank; ++axis)
    b.require(equal(points[axis], from[axis]), misfit);
  for (int64_t step = 0; step < *depth; ++step) {
    const auto index_at = [&](const Exprs& at) { return b.load(indices, concat(at, {step})); };
    require_in_range(b, points, index_at, from[batch_rank + step]);
  }
  return b.compute(concat(points, drop(from, batch_rank + *depth)), [&](const Exprs& at) {
    Exprs source = take(at, batch_rank);
    for (int64_t step = 0; step < *depth; ++step) {
      const Expr index = b.load(indices, concat(take(at, points.size()), {step}));
      source.push_back(position_named(index, from[batch_rank + step]));
    }
    return guarded_load(b, data, concat(source, drop(at, points.size())));
  });
}

}  // namespace tenon::ops
