#include "ops/normalization.h"

#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

/// Computes log(sum(exp(x))), where the largest `x` is 0. That element's term of 1 is added by
/// log1p. In the sum it would round away the small terms, which are a confident prediction's loss.
Value log_total(Builder& b, Value x, const Integers& axes) {
  const auto sum = [&](const std::function<Expr(const Exprs&)>& term) {
    return b(Reduce{Reducer::Sum, axes}, {map_elements(b, {x}, term)});
  };
  const Value ties = sum([](const Exprs& each) { return cast(each[0].type(), equal(each[0], 0)); });
  const Value rest =
      sum([](const Exprs& each) { return select(equal(each[0], 0), 0, exp(each[0])); });
  return map_elements(b, {ties, rest}, [](const Exprs& each) {
    return unary(Kind::Log1p, (each[0] - 1) + each[1]);
  });
}

}  // namespace

Value Softmax::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  common_type(b, inputs, Domain::Float);
  const Value shifted = sub(b, x, b(Reduce{Reducer::Max, axes}, {x}));
  if (logarithm) return sub(b, shifted, log_total(b, shifted, axes));
  const Value powers = apply(b, UnaryFunction::Exp, shifted);
  const Value total = b(Reduce{Reducer::Sum, axes}, {powers});
  return mul(b, powers, apply(b, UnaryFunction::Reciprocal, total));
}

Value LayerNorm::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  common_type(b, inputs, Domain::Float);
  const Value centred = sub(b, x, b(Mean{axes}, {x}));
  const Value variance = b(Mean{axes}, {mul(b, centred, centred)});
  return mul(b, centred, inverse_deviation(b, variance, epsilon));
}

Value GroupNorm::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  const DType type = common_type(b, inputs, Domain::Float);
  require_rank_at_least(b, x, 2);
  if (groups < 1) model_error("the number of groups is {}", groups);
  const Shape shape = b.shape(x);
  b.require(equal(floor_mod(shape[1], groups), 0),
            Message("{} channels do not divide into {} groups", shape[1], groups));
  const Expr size = floor_div(shape[1], groups);
  const Exprs origin(shape.size() - 2, 0);
  // Each channel is summed first, which suits any layout.
  const auto mean = [&](Value values) {
    const Value channels = b(Reduce{Reducer::Sum, iota(2, b.rank(x))}, {values});
    const Value totals =
        b.reduce(Reducer::Sum, {shape[0], groups}, {size}, [&](const Exprs& at, const Exprs& over) {
          return b.load(channels, concat({at[0], at[1] * size + over[0]}, origin));
        });
    return b.compute(b.shape(channels), [&](const Exprs& at) {
      return b.load(totals, {at[0], floor_div(at[1], size)}) /
             cast(type, size * product(drop(shape, 2)));
    });
  };
  const Value centred = sub(b, x, mean(x));
  return mul(b, centred, inverse_deviation(b, mean(mul(b, centred, centred)), epsilon));
}

Value BatchNorm::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  common_type(b, inputs, Domain::Float);
  require_rank_at_least(b, x, 2);
  for (const Value parameter : drop(inputs, 1)) {
    const Shape shape = b.shape(parameter);
    const Expr channels = b.shape(x)[1];
    b.require(shape.size() == 1 ? equal(shape[0], channels) : boolean(false),
              Message("a parameter has shape {}, but the input has {} channels", shape, channels));
  }
  const auto by_channel = [&](Value vector) { return along_axis(b, vector, 1, b.rank(x)); };
  const Value centred = sub(b, x, by_channel(inputs[3]));
  const Value scaled = mul(b, centred, by_channel(gain(b, inputs[1], inputs[4])));
  return add(b, scaled, by_channel(inputs[2]));
}

Value BatchNorm::gain(Builder& b, Value scale, Value variance) const {
  return mul(b, scale, inverse_deviation(b, variance, epsilon));
}

Value variance_over(Builder& b, Value x, const Integers& axes) {
  const Value centred = sub(b, x, b(Mean{axes}, {x}));
  return b(Mean{axes}, {mul(b, centred, centred)});
}

Value inverse_rms(Builder& b, Value x, const Integers& axes, double epsilon) {
  return inverse_deviation(b, b(Mean{axes}, {mul(b, x, x)}), epsilon);
}

Value inverse_deviation(Builder& b, Value variance, double epsilon) {
  const Value deviation =
      apply(b, UnaryFunction::Sqrt, add(b, variance, number(b, variance, epsilon)));
  return apply(b, UnaryFunction::Reciprocal, deviation);
}

}  // namespace tenon::ops
