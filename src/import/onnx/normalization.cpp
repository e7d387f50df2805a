#include "ops/normalization.h"

#include "import/onnx/converters.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

constexpr double kDefaultEpsilon = 1e-5;

Value softmax(Call& call, bool logarithm) {
  const Value x = call.input(0);
  const Integers axes =
      call.opset() < 13 ? iota(call.axis(1), call.b.rank(x)) : Integers{call.axis(-1)};
  return call.b(ops::Softmax{axes, logarithm}, {x});
}

/// `x` in the type that the statistics are computed in: `stash_type`, unless that is narrower.
Value stashed(Call& call, Value x) {
  const DType stash = to_dtype(call.integer("stash_type", 1));
  ops::common_type(call.b, {x}, ops::Domain::Float);
  return byte_size(stash) > byte_size(call.b.dtype(x)) ? call.b(ops::Cast{stash}, {x}) : x;
}

Values layer_normalization(Call& call) {
  Builder& b = call.b;
  const Value x = stashed(call, call.input(0));
  const ops::LayerNorm op{iota(call.axis(-1), b.rank(x)), call.real("epsilon", kDefaultEpsilon)};
  Value result = ops::mul(b, b(ops::Cast{b.dtype(call.input(0))}, {b(op, {x})}), call.input(1));
  if (call.has_input(2)) result = ops::add(b, result, call.input(2));
  if (call.output_count() == 1) return {result};

  const ops::Cast to_stash{to_dtype(call.integer("stash_type", 1))};
  const Value mean = b(ops::Mean{op.axes}, {x});
  const Value centred = ops::sub(b, x, mean);
  const Value variance = b(ops::Mean{op.axes}, {ops::mul(b, centred, centred)});
  return {result, b(to_stash, {mean}),
          b(to_stash, {ops::inverse_deviation(b, variance, op.epsilon)})};
}

Value rms_normalization(Call& call) {
  Builder& b = call.b;
  const Value x = stashed(call, call.input(0));
  const Value power = b(ops::Mean{iota(call.axis(-1), b.rank(x))}, {ops::mul(b, x, x)});
  const Value gain = ops::inverse_deviation(b, power, call.real("epsilon", kDefaultEpsilon));
  return ops::mul(b, b(ops::Cast{b.dtype(call.input(1))}, {ops::mul(b, x, gain)}), call.input(1));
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
  ops::require_rank_at_least(b, x, 2);
  const Shape shape = b.shape(x);
  const int64_t groups = call.integer("num_groups");
  if (groups < 1) model_error("the number of groups is {}", groups);
  const Shape grouped = concat({shape[0], groups, floor_div(shape[1], groups)}, drop(shape, 2));
  const ops::LayerNorm op{iota(2, std::ssize(grouped)), call.real("epsilon", kDefaultEpsilon)};
  const Value normal =
      b(ops::Cast{b.dtype(call.input(0))}, {b(op, {b(ops::Reshape{grouped}, {x})})});
  // Scale and bias are by group before opset 21, and by channel from then on.
  if (call.opset() < 21) return b(ops::Reshape{shape}, {scale_and_shift(call, normal)});
  return scale_and_shift(call, b(ops::Reshape{shape}, {normal}));
}

Value batch_normalization(Call& call) {
  Builder& b = call.b;
  if (call.flag("training_mode")) unsupported("training mode is not supported");
  if (!call.flag("spatial", true)) unsupported("spatial=0 is not supported");
  call.real("momentum", 0);  // It matters only in training.
  Values inputs;
  for (const int64_t position : iota(0, 5)) {
    inputs.push_back(b(ops::Cast{b.dtype(call.input(0))}, {call.input(position)}));
  }
  return b(ops::BatchNorm{call.real("epsilon", kDefaultEpsilon)}, inputs);
}

}  // namespace

Converters normalization_converters() {
  return {
      {"BatchNormalization", 5, batch_normalization},
      {"GroupNormalization", 3, group_normalization},
      {"InstanceNormalization", 3, instance_normalization},
      {"LayerNormalization", 3, layer_normalization},
      {"LogSoftmax", 1, [](Call& call) { return softmax(call, true); }},
      {"RMSNormalization", 2, rms_normalization},
      {"Softmax", 1, [](Call& call) { return softmax(call, false); }},
  };
}

}  // namespace tenon::onnx
