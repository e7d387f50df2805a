// Matrix products, and the operators that slide a window.

#include "import/onnx/converters.h"
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/window.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

Value gemm(Call& call) {
  Builder& b = call.b;
  const auto matrix = [&](size_t position, std::string_view transposed) {
    const Value x = call.input(position);
    if (b.rank(x) != 2) model_error("it takes matrices, not {}", b.type(x));
    return call.flag(transposed) ? b(ops::Transpose{{1, 0}}, {x}) : x;
  };
  const auto scaled = [&](Value x, double factor) {
    if (factor == 1) return x;
    if (!is_float(b.dtype(x))) unsupported("integers cannot be scaled by alpha or beta");
    return ops::mul(b, x, ops::number(b, x, factor));
  };
  const Value left = matrix(0, "transA");
  const Value result = scaled(b(ops::MatMul{}, {left, matrix(1, "transB")}), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  if (!call.has_input(2) || beta == 0) return result;
  ops::require_broadcast_to(b, call.input(2), b.shape(result));
  return ops::add(b, result, scaled(call.input(2), beta));
}

/// Reads strides, dilations and padding for a window of `size` over input 0.
ops::Window read_window(Call& call, const Shape& size) {
  const size_t rank = size.size();
  const Integers ones(rank, 1);
  const Exprs pads = to_exprs(call.integers("pads", Integers(2 * rank, 0)));
  ops::Window window{call.integers("strides", ones), call.integers("dilations", ones), {}, {}};
  const Shape input = call.b.shape(call.input(0));
  if (input.size() != rank + 2 || pads.size() != 2 * rank || window.strides.size() != rank ||
      window.dilations.size() != rank) {
    model_error("a window of {} axes, with {} strides, {} dilations and {} pads, does not fit {}",
                rank, window.strides.size(), window.dilations.size(), pads.size(),
                call.b.type(call.input(0)));
  }
  // Some exporters write the default as an empty string.
  const std::string_view mode =
      call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  for (size_t axis = 0; axis < rank; ++axis) {
    Expr before = mode == "VALID" ? 0 : pads[axis];
    Expr after = mode == "VALID" ? 0 : pads[rank + axis];
    if (mode.starts_with("SAME")) {
      const int64_t stride = window.strides[axis];
      const Expr& length = input[axis + 2];
      const Expr span = (size[axis] - 1) * window.dilations[axis] + 1;
      const Expr total = max((ceil_div(length, stride) - 1) * stride + span - length, 0);
      before = mode == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
      after = total - before;
    }
    window.before.push_back(before);
    window.after.push_back(after);
  }
  return window;
}

Value conv(Call& call) {
  Builder& b = call.b;
  Values inputs{call.input(0), call.input(1)};
  if (call.has_input(2)) inputs.push_back(call.input(2));
  ops::require_rank_at_least(b, inputs[1], 3);
  const Shape size = drop(b.shape(inputs[1]), 2);
  if (call.has("kernel_shape")) {
    const Shape stated = to_exprs(call.integers("kernel_shape"));
    const Message differs("kernel_shape is {}, but the weights' window is {}", stated, size);
    b.require(boolean(stated.size() == size.size()), differs);
    for (size_t axis = 0; axis < size.size(); ++axis)
      b.require(equal(stated[axis], size[axis]), differs);
  }
  return b(ops::Conv{read_window(call, b.resolve(size)), call.integer("group", 1)}, inputs);
}

Value pool(Call& call, ops::PoolKind kind) {
  const Integers size = call.integers("kernel_shape");
  return call.b(ops::Pool{kind, size, read_window(call, to_exprs(size)), call.flag("ceil_mode")},
                {call.input(0)});
}

Value max_pool(Call& call) {
  call.flag("storage_order");  // It concerns only the second output.
  return pool(call, ops::PoolKind::Max);
}

Value average_pool(Call& call) {
  return pool(
      call, call.flag("count_include_pad") ? ops::PoolKind::PaddedAverage : ops::PoolKind::Average);
}

}  // namespace

Converters linear_converters() {
  return {
      {"AveragePool", 1, average_pool},
      {"Conv", 3, conv},
      {"Gemm", 3, gemm},
      {"MatMul", 2,
       [](Call& call) { return call.b(ops::MatMul{}, {call.input(0), call.input(1)}); }},
      {"MaxPool", 1, max_pool},
  };
}

}  // namespace tenon::onnx
