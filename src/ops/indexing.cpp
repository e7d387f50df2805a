#include "ops/indexing.h"

#include "ops/checks.h"
#include "ops/indices.h"
#include "support/ranges.h"

namespace tenon::ops {

Value OneHot::define(Builder& b, const Values& inputs) const {
  const Value indices = inputs[0];
  const Value values = to_vector(b, inputs[1]);
  b.require(equal(b.shape(values)[0], 2),
            Message("it takes 2 values, off and on, not {}", b.shape(values)[0]));
  b.require(depth >= 0, Message("the depth {} is negative", depth));
  Shape shape = b.shape(indices);
  shape.insert(shape.begin() + axis, depth);
  return b.compute(shape, [&](const Exprs& at) {
    const Expr index = b.load(indices, without_axis(at, axis));
    const Expr hot = wraps ? cast(DType::Int64, wrap_index(index, depth)) : index;
    return select(equal(hot, cast(DType::Int64, at[axis])), b.load(values, {1}),
                  b.load(values, {0}));
  });
}

Value Triangle::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  require_rank_at_least(b, x, 2);
  const Expr edge = clamp(offset, -kLargestSize, kLargestSize);
  return b.compute(b.shape(x), [&](const Exprs& at) {
    const Expr diagonal = at.back() - at[at.size() - 2];
    return select(upper ? diagonal >= edge : diagonal <= edge, b.load(x, at),
                  integer(b.dtype(x), 0));
  });
}

Value ReverseSequence::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  const Value lengths = inputs[1];
  require_index_type(b, lengths);
  const Shape shape = b.shape(x);
  const Message misfit("lengths of shape {} do not fit data of shape {}", b.shape(lengths), shape);
  b.require(boolean(b.rank(lengths) == 1), misfit);
  b.require(equal(b.shape(lengths)[0], shape[batch_axis]), misfit);
  const auto length_of = [&](const Expr& item) {
    return cast(DType::Index, b.load(lengths, {item}));
  };
  b.require_everywhere(
      b.shape(lengths),
      [&](const Exprs& at) { return in_range(length_of(at[0]), shape[time_axis] + 1); },
      Message("a length is out of range for an axis of size {}", shape[time_axis]));
  return b.compute(shape, [&](Exprs at) {
    const Expr length = clamp(length_of(at[batch_axis]), 0, shape[time_axis]);
    const Expr time = at[time_axis];
    at[time_axis] = select(time < length, length - 1 - time, time);
    return b.load(x, at);
  });
}

}  // namespace tenon::ops
