#include "ops/selection.h"

#include "import/onnx/converters.h"
#include "ops/checks.h"
#include "ops/gather.h"
#include "ops/indices.h"
#include "ops/suppression.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

Expr top_count(Call& call) {
  if (call.opset() < 10) {
    if (call.has_input(1)) model_error("before opset 10, k is an attribute");
    return call.integer("k");
  }
  return call.index(1);
}

Values top_k(Call& call) {
  ops::TopK op{call.axis(-1), top_count(call)};
  if (call.opset() >= 11) {
    op.largest = call.flag("largest", true);
    // With sorted=0 any order is allowed, so the result is sorted regardless.
    call.flag("sorted");
  }
  return call.b.apply(op, {call.input(0)});
}

/// Input 0 and the attribute `axis`, without which the input counts as a vector.
std::pair<Value, int64_t> input_and_axis(Call& call) {
  if (call.has("axis")) return {call.input(0), call.axis(0)};
  return {ops::to_vector(call.b, call.input(0)), 0};
}

Value compress(Call& call) {
  Builder& b = call.b;
  const auto [x, axis] = input_and_axis(call);
  const Value condition = call.input(1);
  ops::common_type(b, {condition}, ops::Domain::Boolean);
  if (b.rank(condition) != 1) model_error("the condition is {}, not a vector", b.type(condition));
  return b(ops::Gather{axis}, {x, ops::true_positions(b, condition)});
}

Values unique(Call& call) {
  const auto [x, axis] = input_and_axis(call);
  return ops::unique(call.b, x, axis, call.flag("sorted", true));
}

Value non_max_suppression(Call& call) {
  Builder& b = call.b;
  const Value boxes = call.input(0);
  // An empty tensor counts as left out.
  const auto is_given = [&](size_t position) {
    return call.has_input(position) && product(b.shape(call.input(position))) != 0;
  };
  const auto scalar_or_zero = [&](size_t position, DType type) {
    const Value zero = b.scalar(integer(type, 0));
    if (!is_given(position)) return zero;
    ops::common_type(b, {zero, call.input(position)});
    return call.scalar_input(position);
  };
  const DType type = ops::common_type(b, {boxes}, ops::Domain::Float);
  const ops::Suppression options{call.flag("center_point_box"), scalar_or_zero(2, DType::Int64),
                                 b.read(scalar_or_zero(3, type))[0],
                                 is_given(4) ? scalar_or_zero(4, type) : Value()};
  return ops::non_max_suppression(b, boxes, call.input(1), options);
}

}  // namespace

Converters selection_converters() {
  return {
      moving({"Compress", 2, compress}),
      {"NonMaxSuppression", 5, non_max_suppression},
      {"NonZero", 1, [](Call& call) { return ops::nonzero(call.b, call.input(0)); }},
      {"TopK", 2, top_k},
      {"Unique", 1, unique},
  };
}

}  // namespace tenon::onnx
