// Operators of ONNX Runtime's domain `com.microsoft` that occur in optimised models.

#include "import/onnx/converters.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/operands.h"
#include "ops/reduction.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

using ops::UnaryFunction;

constexpr double kDefaultEpsilon = 1e-12;

/// Reads an input that must be a vector as long as the last axis of `x`.
Value along_row(const Call& call, size_t position, Value x) {
  ops::require_rank_at_least(call.b, x, 1);
  ops::expect_shape(call.b, call.input(position), {call.b.shape(x).back()}, "a scale or bias");
  return call.input(position);
}

Value add_bias(const Call& call, size_t position, Value x) {
  return call.has_input(position) ? ops::add(call.b, x, along_row(call, position, x)) : x;
}

Converter biased_op(std::string_view op_type, size_t most_inputs, UnaryFunction function) {
  return {op_type, most_inputs,
          [=](Call& call) { return apply(call.b, function, add_bias(call, 1, call.input(0))); }};
}

Value quick_gelu(Call& call) {
  Builder& b = call.b;
  const Value x = call.input(0);
  const Value scaled = ops::mul(b, x, ops::number(b, x, call.real("alpha", 1.702)));
  return ops::mul(b, x, apply(b, UnaryFunction::Sigmoid, scaled));
}

Value fused_matmul(Call& call) {
  Builder& b = call.b;
  const auto factor = [&](size_t position, bool rows_come_first, bool is_transposed) {
    const Value x = call.input(position);
    Integers order = iota(0, b.rank(x));
    if (rows_come_first) {
      ops::require_rank_at_least(b, x, 3);
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    }
    if (is_transposed && order.size() > 1) std::swap(order.back(), order[order.size() - 2]);
    return b(ops::Transpose{order}, {x});
  };
  const Value product =
      b(ops::MatMul{}, {factor(0, call.flag("transBatchA"), call.flag("transA")),
                        factor(1, call.flag("transBatchB"), call.flag("transB"))});
  return ops::mul(b, product, ops::number(b, product, call.real("alpha", 1)));
}

/// Layer norm over the last axis, with a scale at input `position` and an optional bias after it.
Value normalize_rows(Call& call, Value x, size_t position) {
  const Value scale = along_row(call, position, x);
  const ops::LayerNorm op{{call.b.rank(x) - 1}, call.real("epsilon", kDefaultEpsilon)};
  return add_bias(call, position + 1, ops::mul(call.b, call.b(op, {x}), scale));
}

Values skip_layer_normalization(Call& call, bool is_simplified) {
  Builder& b = call.b;
  ops::require_broadcast_to(b, call.input(1), b.shape(call.input(0)));
  const Value sum =
      add_bias(call, is_simplified ? 3 : 4, ops::add(b, call.input(0), call.input(1)));
  const Value scale = along_row(call, 2, sum);
  const Integers row{b.rank(sum) - 1};
  const double epsilon = call.real("epsilon", kDefaultEpsilon);
  if (is_simplified) {
    const Value gain = ops::inverse_rms(b, sum, row, epsilon);
    const Value mean =
        call.wants_output(1) ? ops::zeros_of(b, b.dtype(sum), b.shape(gain)) : Value();
    return {ops::mul(b, ops::mul(b, sum, gain), scale), mean, gain, sum};
  }
  Values outputs{normalize_rows(call, sum, 2), {}, {}, sum};
  if (call.wants_output(1)) outputs[1] = b(ops::Mean{row}, {sum});
  if (call.wants_output(2))
    outputs[2] = ops::inverse_deviation(b, ops::variance_over(b, sum, row), epsilon);
  return outputs;
}

Converter skip_norm_op(std::string_view op_type, size_t most_inputs, bool is_simplified) {
  return typed_like({0, kOwnType, kOwnType, 0},
                    {op_type, most_inputs,
                     [=](Call& call) { return skip_layer_normalization(call, is_simplified); }});
}

/// Applies the activation that ONNX Runtime has fused into a node. `parameters` may be too few.
Value activated(Call& call, Value x, const std::vector<double>& parameters) {
  Builder& b = call.b;
  const auto parameter = [&](size_t i) {
    if (i >= parameters.size()) model_error("its activation needs {} parameters", i + 1);
    return parameters[i];
  };
  const std::string_view name = call.string("activation");
  if (name == "Relu") return apply(b, UnaryFunction::Relu, x);
  if (name == "Sigmoid") return apply(b, UnaryFunction::Sigmoid, x);
  if (name == "Tanh") return apply(b, UnaryFunction::Tanh, x);
  if (name == "Softplus") return apply(b, UnaryFunction::Softplus, x);
  if (name == "Softsign") return apply(b, UnaryFunction::Softsign, x);
  if (name == "HardSwish") return apply(b, UnaryFunction::HardSwish, x);
  if (name == "Elu") return b(ops::Unary{UnaryFunction::Elu, parameter(0), 1}, {x});
  if (name == "Selu") return b(ops::Unary{UnaryFunction::Elu, parameter(0), parameter(1)}, {x});
  if (name == "LeakyRelu") return b(ops::Unary{UnaryFunction::LeakyRelu, parameter(0)}, {x});
  if (name == "ThresholdedRelu")
    return b(ops::Unary{UnaryFunction::ThresholdedRelu, parameter(0)}, {x});
  if (name == "HardSigmoid")
    return b(ops::Unary{UnaryFunction::HardSigmoid, parameter(0), parameter(1)}, {x});
  if (name != "Clip")
    unsupported("activation {} is not supported; use the model as it was exported", quote(name));
  x = apply(b, ops::BinaryFunction::Max, x, ops::number(b, x, parameter(0)));
  return apply(b, ops::BinaryFunction::Min, x, ops::number(b, x, parameter(1)));
}

Value fused_gemm(Call& call) {
  std::vector<double> parameters;
  for (const std::string_view name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (call.has(name)) parameters.push_back(call.real(name, 0));
  }
  return activated(call, convert_as("Gemm", call), parameters);
}

Value fused_conv(Call& call) {
  Value sum = convert_as("Conv", call);
  if (call.has_input(3)) sum = ops::add(call.b, sum, call.input(3));
  if (!call.has("activation")) return sum;
  return activated(call, sum, call.reals("activation_params", {}));
}

Values embed_layer_normalization(Call& call) {
  Builder& b = call.b;
  call.integer("mask_index_type", 0);  // It only says whether the second output is named.
  const Shape tokens = ops::shape_of_rank(b, call.input(0), 2, "input_ids");
  Value sum = ops::look_up_rows(b, call.input(2), call.input(0), "a word's id");
  const auto add_rows = [&](size_t table, Value ids, std::string_view what) {
    const Value rows = ops::look_up_rows(b, call.input(table), ids, what);
    ops::require_broadcast_to(b, rows, b.shape(sum));
    sum = ops::add(b, sum, rows);
  };
  const Value in_order =
      b.compute({tokens[1]}, [](const Exprs& at) { return cast(DType::Int64, at[0]); });
  add_rows(3, call.has_input(8) ? call.input(8) : in_order, "a position");
  if (call.has_input(1) || call.has_input(4)) add_rows(4, call.input(1), "a segment's id");

  Value lengths = ops::zeros_of(b, DType::Int32, {tokens[0]});
  if (call.has_input(7)) {
    ops::expect_shape(b, call.input(7), tokens, "the mask");
    lengths =
        b.reduce(Reducer::Sum, {tokens[0]}, {tokens[1]}, [&](const Exprs& at, const Exprs& over) {
          return cast(DType::Int32, equal(b.load(call.input(7), {at[0], over[0]}), 1));
        });
  }
  return {normalize_rows(call, sum, 5), lengths, sum};
}

}  // namespace

Converters contrib_converters() {
  return {
      biased_op("com.microsoft.BiasGelu", 2, UnaryFunction::Gelu),
      {"com.microsoft.EmbedLayerNormalization", 9, embed_layer_normalization},
      biased_op("com.microsoft.FastGelu", 2, UnaryFunction::GeluTanh),
      multiplying({"com.microsoft.FusedConv", 4, fused_conv}),
      multiplying({"com.microsoft.FusedGemm", 3, fused_gemm}),
      multiplying({"com.microsoft.FusedMatMul", 2, fused_matmul}),
      biased_op("com.microsoft.Gelu", 1, UnaryFunction::Gelu),
      {"com.microsoft.QuickGelu", 1, quick_gelu},
      skip_norm_op("com.microsoft.SkipLayerNormalization", 5, false),
      skip_norm_op("com.microsoft.SkipSimplifiedLayerNormalization", 4, true),
  };
}

}  // namespace tenon::onnx
