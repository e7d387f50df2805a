#include "ops/reduction.h"

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "support/ranges.h"

namespace tenon::ops {

Value Reduce::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  const bool is_extremum = reducer == Reducer::Min || reducer == Reducer::Max;
  common_type(b, inputs, is_extremum ? Domain::Any : Domain::Number);
  Shape shape = b.shape(x);
  const Shape extents = permute(shape, axes);
  for (const int64_t axis : axes) shape[axis] = 1;
  if (shape == b.shape(x)) return x;
  return b.reduce(reducer, shape, extents, [&](Exprs at, const Exprs& over) {
    for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = over[i];
    return b.load(x, at);
  });
}

Value Mean::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  const Value sum = b(Reduce{Reducer::Sum, axes}, {x});
  const Expr count = product(permute(b.shape(x), axes));
  // The mean of no integers is 0, as in ONNX Runtime.
  return div(b, sum, b.scalar(cast(b.dtype(x), is_float(b.dtype(x)) ? count : max(count, 1))));
}

Value ArgReduce::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  common_type(b, inputs, Domain::Number);
  const Expr size = b.shape(x)[axis];
  b.require(size > 0, Message("axis {} is empty", axis));
  const Value extreme = b(Reduce{reducer, {axis}}, {x});
  const Reducer pick = last ? Reducer::Max : Reducer::Min;
  return b.reduce(pick, b.shape(extreme), {size}, [&](const Exprs& at, const Exprs& over) {
    Exprs source = at;
    source[axis] = over[0];
    const Expr element = b.load(x, source);
    const Expr is_extreme = equal(element, b.load(extreme, at)) | is_nan(element);
    return select(is_extreme, cast(DType::Int64, over[0]), identity(pick, DType::Int64));
  });
}

}  // namespace tenon::ops
