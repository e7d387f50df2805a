#include "ops/indexing.h"

#include "import/onnx/converters.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/operands.h"
#include "ops/scatter.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

ops::ScatterReduction scatter_reduction(Call& call) {
  using enum ops::ScatterReduction;
  const auto& names = ops::scatter_reduction_names();
  const std::string_view name = call.choice("reduction", names);
  const auto reduction =
      static_cast<ops::ScatterReduction>(std::ranges::find(names, name) - names.begin());
  const auto newest = call.opset() >= 29   ? Mean
                      : call.opset() >= 18 ? Min
                      : call.opset() >= 16 ? Mul
                                           : None;
  if (reduction > newest) model_error("opset {} has no reduction {}", call.opset(), quote(name));
  return reduction;
}

template <typename Scatter>
Value scatter(Call& call, const Scatter& op) {
  Builder& b = call.b;
  Values inputs{call.input(0), call.input(1), call.input(2)};
  const DType type = ops::common_type(b, {inputs[0], inputs[2]});
  if (op.reduction != ops::ScatterReduction::None) {
    inputs[0] = ops::computable(b, inputs[0]);
    inputs[2] = ops::computable(b, inputs[2]);
  }
  return b(ops::Cast{type}, {b(op, inputs)});
}

Value scatter_elements(Call& call) {
  return scatter(call, ops::ScatterElements{call.axis(0), scatter_reduction(call)});
}

Value one_hot(Call& call) {
  Builder& b = call.b;
  const Value indices = call.input(0);
  const auto as_int64 = [&](Value x) {
    return b(ops::Cast{DType::Int64}, {ops::computable(b, x)});
  };
  const ops::OneHot op{ops::normalize_axis(call.integer("axis", -1), b.rank(indices) + 1),
                       b.read_indices(as_int64(call.scalar_input(1)))[0],
                       call.opset() >= 11 && !is_unsigned(b.dtype(indices))};
  return b(op, {as_int64(indices), call.input(2)});
}

Value trilu(Call& call) {
  const Expr offset = call.has_input(1) ? call.index(1) : 0;
  return call.b(ops::Triangle{call.flag("upper", true), offset}, {call.input(0)});
}

Value eye_like(Call& call) {
  Builder& b = call.b;
  const Value like = call.input(0);
  if (b.rank(like) != 2) model_error("it takes a matrix, not {}", b.type(like));
  const DType type = call.has("dtype") ? to_dtype(call.integer("dtype")) : b.dtype(like);
  const int64_t offset = std::clamp(call.integer("k", 0), -kLargestSize, kLargestSize);
  const Value eye = b.compute(b.shape(like), [&](const Exprs& at) {
    return cast(is_narrow(type) ? DType::Float32 : type, equal(at[1] - at[0], offset));
  });
  return b(ops::Cast{type}, {eye});
}

Value reverse_sequence(Call& call) {
  const ops::ReverseSequence op{call.integer("batch_axis", 1), call.integer("time_axis", 0)};
  ops::require_rank_at_least(call.b, call.input(0), 2);
  if (std::min(op.batch_axis, op.time_axis) != 0 || std::max(op.batch_axis, op.time_axis) != 1)
    model_error("of batch_axis and time_axis, one is 0 and the other 1");
  return call.b(op, {call.input(0), call.input(1)});
}

}  // namespace

Converters indexing_converters() {
  return {
      taking_narrow({"EyeLike", 1, eye_like}),
      typed_like({2}, {"OneHot", 3, one_hot}),
      moving({"ReverseSequence", 2, reverse_sequence}),
      moving({"Scatter", 3,
              [](Call& call) { return scatter(call, ops::ScatterElements{call.axis(0)}); }}),
      moving({"ScatterElements", 3, scatter_elements}),
      moving({"ScatterND", 3,
              [](Call& call) { return scatter(call, ops::ScatterNd{scatter_reduction(call)}); }}),
      moving({"Trilu", 2, trilu}),
  };
}

}  // namespace tenon::onnx
