// The determinant by Gaussian elimination (LU decomposition) with partial pivoting, in float64.

#include "ops/determinant.h"

#include "ops/checks.h"
#include "ops/control.h"
#include "ops/elementwise.h"
#include "ops/interpolation.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

constexpr int64_t kMostUnrolledSteps = 3;

/// Eliminates the first column of the matrices `[count, n, n]`, which leaves them a row and a
/// column smaller. The state also has the signed products of their pivots.
Values eliminate(Builder& b, const Values& state) {
  const Value matrices = state[0];
  const Shape shape = b.shape(matrices);
  const Expr zero = real(DType::Float64, 0);
  const Value magnitudes = b.compute(
      take(shape, 2), [&](const Exprs& at) { return abs(b.load(matrices, {at[0], at[1], 0})); });
  const Value largest = b(ArgReduce{Reducer::Max, 1}, {magnitudes});
  const auto pivot_row = [&](const Exprs& at) {
    return nearest_index(b.load(largest, {at[0], 0}), shape[1]);
  };
  const auto pivot = [&](const Exprs& at) { return b.load(matrices, {at[0], pivot_row(at), 0}); };
  const Shape rest{shape[0], max(shape[1] - 1, 0), max(shape[2] - 1, 0)};
  const Value reduced = b.compute(rest, [&](const Exprs& at) {
    const Expr row = select(equal(at[1] + 1, pivot_row(at)), 0, at[1] + 1);
    const Expr factor =
        select(equal(pivot(at), zero), zero, b.load(matrices, {at[0], row, 0}) / pivot(at));
    return b.load(matrices, {at[0], row, at[2] + 1}) -
           factor * b.load(matrices, {at[0], pivot_row(at), at[2] + 1});
  });
  const Value products = b.compute({shape[0]}, [&](const Exprs& at) {
    return b.load(state[1], at) * select(equal(pivot_row(at), 0), pivot(at), -pivot(at));
  });
  return {reduced, products};
}

}  // namespace

Value determinant(Builder& b, Value x) {
  const DType type = common_type(b, {x}, Domain::Float);
  require_rank_at_least(b, x, 2);
  const Shape shape = b.shape(x);
  b.require(equal(shape.back(), shape[shape.size() - 2]),
            Message("the matrices of shape {} are not square", shape));
  const Shape batch = take(b.shape(x), shape.size() - 2);
  const Expr size = b.shape(x).back();
  Values state{b(Reshape{{product(batch), size, size}}, {b(Cast{DType::Float64}, {x})}),
               b.compute({product(batch)}, [](const Exprs&) { return real(DType::Float64, 1); })};
  if (const auto steps = size.as_integer(); steps && *steps <= kMostUnrolledSteps) {
    for (int64_t step = 0; step < *steps; ++step) state = eliminate(b, state);
  } else {
    state = build_loop(b, size, state, [](Builder& body, const Expr&, const Values& carried) {
              return LoopValues{eliminate(body, carried)};
            }).carried;
  }
  return b(Cast{type}, {b(Reshape{batch}, {state[1]})});
}

}  // namespace tenon::ops
