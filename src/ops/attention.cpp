#include "ops/attention.h"

#include <limits>

#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "ops/reduction.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

Expr minus_infinity(DType dtype) { return real(dtype, -std::numeric_limits<double>::infinity()); }

/// A query whose keys are all hidden gets weights of zero, where a plain softmax would give NaN.
Value softmax_over_keys(Builder& b, Value scores, Value sinks) {
  const Integers keys{3};
  Value largest = b(Reduce{Reducer::Max, keys}, {scores});
  if (sinks.defined()) largest = apply(b, BinaryFunction::Max, largest, sinks);
  const Value shift = map_elements(b, {largest}, [](const Exprs& x) {
    return select(equal(x[0], minus_infinity(x[0].type())), 0, x[0]);
  });
  const Value powers = apply(b, UnaryFunction::Exp, sub(b, scores, shift));
  Value total = b(Reduce{Reducer::Sum, keys}, {powers});
  if (sinks.defined()) total = add(b, total, apply(b, UnaryFunction::Exp, sub(b, sinks, shift)));
  const Value gain =
      map_elements(b, {total}, [](const Exprs& x) { return select(equal(x[0], 0), 0, 1 / x[0]); });
  return mul(b, powers, gain);
}

}  // namespace

Value split_heads(Builder& b, Value x, const Expr& heads) {
  const Shape shape = shape_of_rank(b, x, 3, "a tensor of packed heads");
  b.require(heads > 0, Message("the number of heads is {}", heads));
  const Expr width = floor_div(shape[2], heads);
  b.require(equal(width * heads, shape[2]),
            Message("{} elements do not divide among {} heads", shape[2], heads));
  return b.compute({shape[0], heads, shape[1], width}, [&](const Exprs& at) {
    return b.load(x, {at[0], at[2], at[1] * b.resolve(width) + at[3]});
  });
}

Value merge_heads(Builder& b, Value x) {
  const Shape shape = b.shape(x);
  return b(Reshape{{shape[0], shape[2], shape[1] * shape[3]}}, {b(Transpose{{0, 2, 1, 3}}, {x})});
}

Expr shared_head(const Expr& head, const Expr& heads, const Expr& fewer) {
  return heads == fewer ? head : floor_div(head, max(floor_div(heads, max(fewer, 1)), 1));
}

Expr hide_unless(const Expr& is_visible, const Expr& score) {
  return select(is_visible, score, minus_infinity(score.type()));
}

Expr score_scale(DType dtype, std::optional<double> scale, const Expr& width) {
  return scale ? real(dtype, *scale) : 1 / sqrt(cast(dtype, width));
}

Shape score_shape(Builder& b, Value query, Value key, Value value) {
  const Shape queries = shape_of_rank(b, query, 4, "the query");
  const Shape keys = shape_of_rank(b, key, 4, "the key");
  const Expr value_width = shape_of_rank(b, value, 4, "the value")[3];
  expect_shape(b, key, {queries[0], keys[1], keys[2], queries[3]}, "the key");
  expect_shape(b, value, {queries[0], keys[1], keys[2], value_width}, "the value");
  if (queries[1] != keys[1]) {
    b.require((keys[1] > 0) & equal(floor_mod(queries[1], max(keys[1], 1)), 0),
              Message("{} query heads cannot share {} key heads", queries[1], keys[1]));
  }
  return b.resolve({queries[0], queries[1], queries[2], keys[2]});
}

AttentionStages attend(Builder& b, Value query, Value key, Value value,
                       const AttentionOptions& options) {
  const DType type = common_type(b, {query, key, value}, Domain::Float);
  const Shape shape = score_shape(b, query, key, value);
  const Expr width = b.shape(query)[3];
  const auto key_head = [&](const Expr& head) {
    return shared_head(head, shape[1], b.shape(key)[1]);
  };
  const Value products =
      b.reduce(Reducer::Sum, shape, {width}, [&](const Exprs& at, const Exprs& over) {
        return b.load(query, {at[0], at[1], at[2], over[0]}) *
               b.load(key, {at[0], key_head(at[1]), at[3], over[0]});
      });

  AttentionStages stages;
  stages.scaled = mul(b, products, b.scalar(score_scale(type, options.scale, width)));
  stages.capped = stages.scaled;
  if (options.softcap > 0) {
    const Value cap = number(b, query, options.softcap);
    stages.capped = mul(b, apply(b, UnaryFunction::Tanh, div(b, stages.scaled, cap)), cap);
  }
  stages.masked = b.compute(shape, [&](const Exprs& at) {
    return options.mask({at[0], at[1], at[2], at[3]}, b.load(stages.capped, at));
  });

  const Cast precise{options.softmax_in_float64 ? DType::Float64 : type};
  Value sinks = options.sinks;
  if (sinks.defined()) {
    expect_shape(b, sinks, {shape[1]}, "the sinks");
    sinks = along_axis(b, b(precise, {sinks}), 1, 4);
  }
  stages.weights = cast_like(b, softmax_over_keys(b, b(precise, {stages.masked}), sinks), query);
  stages.result = b.reduce(Reducer::Sum, concat(take(shape, 3), {b.shape(value)[3]}), {shape[3]},
                           [&](const Exprs& at, const Exprs& over) {
                             return b.load(stages.weights, {at[0], at[1], at[2], over[0]}) *
                                    b.load(value, {at[0], key_head(at[1]), over[0], at[3]});
                           });
  return stages;
}

Value Rotate::define(Builder& b, const Values& inputs) const {
  common_type(b, inputs, Domain::Float);
  const Value x = inputs[0];
  const Shape shape = shape_of_rank(b, x, 4, "the input");
  const Expr pairs = shape_of_rank(b, inputs[1], 3, "the cosines")[2];
  const Shape angles{shape[0], shape[2], pairs};
  expect_shape(b, inputs[2], b.shape(inputs[1]), "the sines");
  require_broadcast_to(b, inputs[1], angles);
  b.require(2 * pairs <= shape[3],
            Message("cannot rotate {} pairs in a head of {} elements", pairs, shape[3]));

  const auto rotated = [&](bool is_second) {
    return b.compute(concat(take(shape, 3), {pairs}), [&](const Exprs& at) {
      const Exprs angle =
          broadcast_indices(b.shape(inputs[1]), b.resolve(angles), {at[0], at[2], at[3]});
      const Expr cosine = b.load(inputs[1], angle);
      const Expr sine = b.load(inputs[2], angle);
      const Expr first = b.load(x, concat(take(at, 3), {interleaved ? 2 * at[3] : at[3]}));
      const Expr second =
          b.load(x, concat(take(at, 3), {interleaved ? 2 * at[3] + 1 : at[3] + pairs}));
      return is_second ? sine * first + cosine * second : cosine * first - sine * second;
    });
  };
  Values parts{rotated(false), rotated(true)};
  if (interleaved) {
    parts = {b.compute(concat(take(shape, 3), {2 * pairs}), [&](const Exprs& at) {
      const Exprs pair = concat(take(at, 3), {floor_div(at[3], 2)});
      return select(equal(floor_mod(at[3], 2), 0), b.load(parts[0], pair), b.load(parts[1], pair));
    })};
  }
  parts.push_back(slice_axis(b, x, 3, 2 * pairs, shape[3] - 2 * pairs));
  return b(Concat{3}, parts);
}

}  // namespace tenon::ops
