#include "ops/gather.h"

#include "ops/checks.h"
#include "ops/indices.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {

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
    const Expr position = wrap_index(index_at(slice(at, axis, after)), from[axis]);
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
    at[axis] = wrap_index(b.load(indices, at), from[axis]);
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
      source.push_back(wrap_index(index, from[batch_rank + step]));
    }
    return guarded_load(b, data, concat(source, drop(at, points.size())));
  });
}

}  // namespace tenon::ops
