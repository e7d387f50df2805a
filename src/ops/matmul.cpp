#include "ops/matmul.h"

#include "ops/broadcast.h"
#include "ops/checks.h"
#include "support/ranges.h"

namespace tenon::ops {

Value MatMul::define(Builder& b, const Values& inputs) {
  common_type(b, inputs, Domain::Number);
  for (const Value input : inputs) require_rank_at_least(b, input, 1);
  const Shape left = b.shape(inputs[0]);
  const Shape right = b.shape(inputs[1]);
  // One axis each, or none for a vector.
  const size_t row_axes = left.size() > 1 ? 1 : 0;
  const size_t column_axes = right.size() > 1 ? 1 : 0;
  const Shape left_batch = take(left, left.size() - 1 - row_axes);
  const Shape right_batch = take(right, right.size() - 1 - column_axes);

  b.require(equal(left.back(), right[right_batch.size()]),
            Message("cannot multiply shapes {} and {}", left, right));
  const Shape batch = broadcast_shapes(b, left_batch, right_batch);
  const Shape shape = concat(concat(batch, slice(left, left_batch.size(), left.size() - 1)),
                             drop(right, right_batch.size() + 1));
  // Weights can be packed beforehand only if their depth is spelt as a constant.
  const Expr& depth =
      right[right_batch.size()].is_constant() ? right[right_batch.size()] : left.back();
  return b.reduce(Reducer::Sum, shape, {depth}, [&](const Exprs& at, const Exprs& over) {
    const auto batch_of = [&](const Shape& own) {
      return broadcast_indices(b.resolve(own), batch, take(at, batch.size()));
    };
    const Exprs row = slice(at, batch.size(), batch.size() + row_axes);
    const Exprs column = drop(at, batch.size() + row_axes);
    return b.load(inputs[0], concat(concat(batch_of(left_batch), row), over)) *
           b.load(inputs[1], concat(concat(batch_of(right_batch), over), column));
  });
}

}  // namespace tenon::ops
