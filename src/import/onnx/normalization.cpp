#include "ops/normalization.h"

#include "import/onnx/converters.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "ops/reduction.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

constexpr double kDefaultEpsilon = 1e-5;

/// The axes that Softmax, LogSoftmax and Hardmax normalise over.
Integers softmax_axes(Call& call) {
  return call.opset() < 13 ? iota(call.axis(1), call.b.rank(call.input(0)))
                           : Integers{call.axis(-1)};
}

Value softmax(Call& call, bool logarithm) {
  return call.b(ops::Softmax{softmax_axes(call), logarithm}, {call.input(0)});
}

Value hardmax(Call& call) {
  Builder& b = call.b;
  const Value x = call.input(0);
  const DType type = ops::common_type(b, {x}, ops::Domain::Float);
  const Integers axes = softmax_axes(call);
  const Shape extents = permute(b.shape(x), axes);
  const Value largest = b(ops::Reduce{Reducer::Max, axes}, {x});
  const Value places = b.compute(b.shape(x), [&](const Exprs& at) {
    return cast(DType::Int64, flatten(permute(at, axes), extents));
  });
  const Value candidates = ops::map_elements(b, {x, largest, places}, [](const Exprs& each) {
    return select(equal(each[0], each[1]) | is_nan(each[0]), each[2],
                  identity(Reducer::Min, DType::Int64));
  });
  const Value first = b(ops::Reduce{Reducer::Min, axes}, {candidates});
  return b(ops::Cast{type}, {apply(b, ops::BinaryFunction::Equal, places, first)});
}

Value lp_normalization(Call& call) {
  Builder& b = call.b;
  ops::common_type(b, {call.input(0)}, ops::Domain::Float);
  const Integers axes{call.axis(-1)};
  const int64_t order = call.integer("p", 2);
  if (order != 1 && order != 2) model_error("p is {}, but must be 1 or 2", order);
  const auto magnitudes = [&](Value x) { return apply(b, ops::UnaryFunction::Abs, x); };
  const auto divide_unless_zero = [&](Value x, Value divisor) {
    return ops::map_elements(b, {x, divisor}, [](const Exprs& each) {
      return each[0] / select(equal(each[1], 0), 1, each[1]);
    });
  };
  // Scaling by the largest element, if that is finite, keeps the norm within range.
  const Value largest = b(ops::Reduce{Reducer::Max, axes}, {magnitudes(call.input(0))});
  const Value scale = ops::map_elements(
      b, {largest}, [](const Exprs& each) { return select(is_nan(each[0] * 0), 1, each[0]); });
  const Value x = divide_unless_zero(call.input(0), scale);
  const Value sum =
      b(ops::Reduce{Reducer::Sum, axes}, {order == 1 ? magnitudes(x) : ops::mul(b, x, x)});
  return divide_unless_zero(x, order == 1 ? sum : apply(b, ops::UnaryFunction::Sqrt, sum));
}

Value mean_variance_normalization(Call& call) {
  constexpr double kEpsilon = 1e-9;
  Builder& b = call.b;
  const Value x = call.input(0);
  ops::common_type(b, {x}, ops::Domain::Float);
  Integers axes = ops::normalize_axes(call.integers("axes", {0, 2, 3}), b.rank(x));
  if (axes.empty()) axes = iota(0, b.rank(x));
  std::ranges::sort(axes);
  const double epsilon =
      call.opset() >= 29 ? call.real("epsilon", kEpsilon) : static_cast<float>(kEpsilon);
  const Value centred = ops::sub(b, x, b(ops::Mean{axes}, {x}));
  const Value deviation = apply(b, ops::UnaryFunction::Sqrt, ops::variance_over(b, x, axes));
  return ops::div(b, centred, ops::add(b, deviation, ops::number(b, x, epsilon)));
}

/// Casts `x` to the type of the statistics, which is `stash_type` unless that is narrower.
Value stashed(Call& call, Value x) {
  const DType stash = to_dtype(call.integer("stash_type", 1));
  ops::common_type(call.b, {x}, ops::Domain::Float);
  return byte_size(stash) > byte_size(call.b.dtype(x)) ? call.b(ops::Cast{stash}, {x}) : x;
}

Values layer_normalization(Call& call) {
  Builder& b = call.b;
  const auto parameter = [&](size_t position) {
    ops::common_type(b, {call.input(0), call.input(position)});
    return call.input(position);
  };
  const Value x = stashed(call, call.input(0));
  const ops::LayerNorm op{iota(call.axis(-1), b.rank(x)), call.real("epsilon", kDefaultEpsilon)};
  const Value scale = parameter(1);
  Value result = ops::mul(b, ops::cast_like(b, b(op, {x}), scale), scale);
  if (call.has_input(2)) result = ops::add(b, result, parameter(2));
  result = ops::cast_like(b, result, call.input(0));
  if (call.output_count() == 1) return {result};

  const ops::Cast to_stash{to_dtype(call.integer("stash_type", 1))};
  const Value gain = ops::inverse_deviation(b, ops::variance_over(b, x, op.axes), op.epsilon);
  return {result, b(to_stash, {b(ops::Mean{op.axes}, {x})}), b(to_stash, {gain})};
}

/// The second output exists only in SimplifiedLayerNormalization, ONNX Runtime's name for RMS norm.
Values rms_normalization(Call& call) {
  Builder& b = call.b;
  const Value x = stashed(call, call.input(0));
  const Value scale = call.input(1);
  const Value gain =
      ops::inverse_rms(b, x, iota(call.axis(-1), b.rank(x)), call.real("epsilon", kDefaultEpsilon));
  const Value result = ops::mul(b, ops::cast_like(b, ops::mul(b, x, gain), scale), scale);
  return {ops::cast_like(b, result, call.input(1)),
          b(ops::Cast{to_dtype(call.integer("stash_type", 1))}, {gain})};
}

/// Applies inputs 1 and 2, a scale and a bias, along axis 1.
Value scale_and_shift(Call& call, Value x) {
  Builder& b = call.b;
  const auto by_channel = [&](size_t position) {
    return ops::along_axis(b, call.input(position), 1, b.rank(x));
  };
  return ops::add(b, ops::mul(b, x, by_channel(1)), by_channel(2));
}

Value instance_normalization(Call& call) {
  const Value x = call.input(0);
  ops::require_rank_at_least(call.b, x, 2);
  const ops::LayerNorm op{iota(2, call.b.rank(x)), call.real("epsilon", kDefaultEpsilon)};
  return scale_and_shift(call, call.b(op, {x}));
}

Value group_normalization(Call& call) {
  Builder& b = call.b;
  const Value x = stashed(call, call.input(0));
  const ops::GroupNorm op{call.integer("num_groups"), call.real("epsilon", kDefaultEpsilon)};
  const Value normal = b(ops::Cast{b.dtype(call.input(0))}, {b(op, {x})});
  // Scale and bias are by group before opset 21, and by channel from then on.
  if (call.opset() >= 21) return scale_and_shift(call, normal);
  const Shape shape = b.shape(x);
  const Shape grouped =
      concat({shape[0], op.groups, floor_div(shape[1], op.groups)}, drop(shape, 2));
  return b(ops::Reshape{shape}, {scale_and_shift(call, b(ops::Reshape{grouped}, {normal}))});
}

/// The inputs of BatchNormalization, in one type, and reshaped to have one parameter for each
/// entry of axis 1.
Values batch_norm_inputs(Call& call) {
  Builder& b = call.b;
  Values inputs{call.input(0)};
  for (const int64_t position : iota(1, 5)) {
    inputs.push_back(ops::cast_like(b, call.input(position), inputs[0]));
  }
  ops::require_rank_at_least(b, inputs[0], 1);
  const Shape shape = b.shape(inputs[0]);
  const bool is_spatial = call.opset() >= 9 || call.flag("spatial", true);
  if (is_spatial && shape.size() > 1) return inputs;
  const Expr features = product(drop(shape, 1));
  inputs[0] = b(ops::Reshape{{shape[0], features}}, {inputs[0]});
  for (const int64_t position : iota(1, 5)) {
    inputs[position] = b(ops::Reshape{{features}}, {inputs[position]});
  }
  return inputs;
}

Values batch_normalization(Call& call) {
  Builder& b = call.b;
  Values inputs = batch_norm_inputs(call);
  const double momentum = call.real("momentum", 0.9);
  const auto wants = [&](int64_t position) { return call.wants_output(position); };
  const bool is_training =
      call.opset() >= 14 ? call.flag("training_mode") : std::ranges::any_of(iota(1, 5), wants);
  Values statistics;
  if (is_training) {
    const Value x = inputs[0];
    const Integers axes = concat({0}, iota(2, b.rank(x)));
    const Values current{b(ops::Mean{axes}, {x}), ops::variance_over(b, x, axes)};
    const auto like_input = [&](Value vector, size_t position) {
      const Value given = call.input(position);
      return ops::cast_like(b, b(ops::Reshape{b.shape(given)}, {vector}), given);
    };
    for (const size_t position : {3, 4}) {
      ops::expect_shape(b, inputs[position], {b.shape(x)[1]}, "a running statistic");
      const Value kept = ops::mul(b, inputs[position], ops::number(b, x, momentum));
      inputs[position] = b(ops::Reshape{{b.shape(x)[1]}}, {current[position - 3]});
      const Value added = ops::mul(b, inputs[position], ops::number(b, x, 1 - momentum));
      statistics.push_back(like_input(ops::add(b, kept, added), position));
    }
    if (call.opset() < 14) {
      statistics = concat(statistics, {like_input(inputs[3], 3), like_input(inputs[4], 4)});
    }
  }
  Value result = b(ops::BatchNorm{call.real("epsilon", kDefaultEpsilon)}, inputs);
  result = b(ops::Reshape{b.shape(call.input(0))}, {result});
  return concat({ops::cast_like(b, result, call.input(0))}, statistics);
}

}  // namespace

Converters normalization_converters() {
  return {
      typed_like({0, 3, 4, 3, 4}, {"BatchNormalization", 5, batch_normalization}),
      {"GroupNormalization", 3, group_normalization},
      {"Hardmax", 1, hardmax},
      {"InstanceNormalization", 3, instance_normalization},
      typed_like({0}, {"LayerNormalization", 3, layer_normalization}),
      {"LogSoftmax", 1, [](Call& call) { return softmax(call, true); }},
      {"LpNormalization", 1, lp_normalization},
      {"MeanVarianceNormalization", 1, mean_variance_normalization},
      typed_like({1}, {"RMSNormalization", 2, rms_normalization}),
      typed_like({1}, {"SimplifiedLayerNormalization", 2, rms_normalization}),
      {"Softmax", 1, [](Call& call) { return softmax(call, false); }},
  };
}

}  // namespace tenon::onnx
