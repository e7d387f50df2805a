#include "ops/matmul.h"

#include "ops/broadcast.h"
#include "ops/checks.h"
#include "support/ranges.h"

namespace tenon::ops {

Value MatMul::define(Builder& b, const Values& inputs) {
  common_type(b, inputs, Domain::Number);
  for (const Value input : inputs) require_rank_at_least(b, input, 1);
  const Shape lhs = b.shape(inputs[0]);
  const Shape rhs = b.shape(inputs[1]);
  // A matrix has one row or column axis, and a vector has none.
  const size_t row_axes = lhs.size() > 1 ? 1 : 0;
  const size_t column_axes = rhs.size() > 1 ? 1 : 0;
  const Shape lhs_batch = take(lhs, lhs.size() - 1 - row_axes);
  const Shape rhs_batch = take(rhs, rhs.size() - 1 - column_axes);

  b.require(equal(lhs.back(), rhs[rhs_batch.size()]),
            Message("cannot multiply shapes {} and {}", lhs, rhs));
  const Shape batch = broadcast_shapes(b, lhs_batch, rhs_batch);
  const Shape shape = concat(concat(batch, slice(lhs, lhs_batch.size(), lhs.size() - 1)),
                             drop(rhs, rhs_batch.size() + 1));
  // Weights can be packed at compile time only if K is expressed as a constant.
  const Expr& k = rhs[rhs_batch.size()].is_constant() ? rhs[rhs_batch.size()] : lhs.back();
  return b.reduce(Reducer::Sum, shape, {k}, [&](const Exprs& at, const Exprs& over) {
    const auto batch_of = [&](const Shape& own) {
      return broadcast_indices(b.resolve(own), batch, take(at, batch.size()));
    };
    const Exprs row = slice(at, batch.size(), batch.size() + row_axes);
    const Exprs column = drop(at, batch.size() + row_axes);
    return b.load(inputs[0], concat(concat(batch_of(lhs_batch), row), over)) *
           b.load(inputs[1], concat(concat(batch_of(rhs_batch), over), column));
  });
}

}  // namespace tenon::ops
