#include "import/onnx/window_attributes.h"

#include "ops/checks.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {

ops::Window read_explicit_window(Call& call, size_t rank) {
  const Integers ones(rank, 1);
  const Integers strides = call.integers("strides", ones);
  const Integers dilations = call.integers("dilations", ones);
  const Exprs pads = to_exprs(call.integers("pads", Integers(2 * rank, 0)));
  if (pads.size() != 2 * rank || strides.size() != rank || dilations.size() != rank) {
    model_error("a window of {} axes, with {} strides, {} dilations and {} pads, does not fit {}",
                rank, strides.size(), dilations.size(), pads.size(), call.b.type(call.input(0)));
  }
  for (const int64_t step : concat(strides, dilations)) {
    if (step < 1) model_error("strides and dilations must be positive");
  }
  for (const Expr& pad : pads) call.b.require(pad >= 0, Message("padding is negative"));
  return {strides, dilations, take(pads, rank), drop(pads, rank)};
}

ops::Window read_window(Call& call, const Shape& size) {
  const size_t rank = size.size();
  ops::Window window = read_explicit_window(call, rank);
  const Shape input = call.b.shape(call.input(0));
  if (input.size() != rank + 2) {
    model_error("a window of {} axes does not fit {}", rank, call.b.type(call.input(0)));
  }
  const std::string_view mode = read_auto_pad(call);
  if (mode == "NOTSET") return window;
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t stride = window.strides[axis];
    const Expr& length = input[axis + 2];
    const Expr span = (size[axis] - 1) * window.dilations[axis] + 1;
    const Expr total =
        mode == "VALID" ? 0 : max((ceil_div(length, stride) - 1) * stride + span - length, 0);
    window.before[axis] = mode == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
    window.after[axis] = total - window.before[axis];
  }
  return window;
}

std::string_view read_auto_pad(Call& call) {
  // Some exporters write the default as an empty string.
  const std::string_view mode =
      call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  return mode.empty() ? "NOTSET" : mode;
}

Shape read_filter_size(Call& call) {
  Builder& b = call.b;
  ops::require_rank_at_least(b, call.input(1), 3);
  const Shape size = drop(b.shape(call.input(1)), 2);
  if (b.rank(call.input(0)) != b.rank(call.input(1))) {
    model_error("a window of {} axes does not fit {}", size.size(), b.type(call.input(0)));
  }
  if (call.has("kernel_shape")) {
    const Shape stated = to_exprs(call.integers("kernel_shape"));
    const Message differs("kernel_shape is {}, but the weights' window is {}", stated, size);
    ops::require_same_shape(b, stated, size, differs);
  }
  return b.resolve(size);
}

Value read_vector(Call& call, size_t position, size_t count, std::string_view what) {
  Builder& b = call.b;
  const Shape shape = b.shape(call.input(position));
  b.require(shape.size() == 1 ? equal(shape[0], count) : boolean(false),
            Message("{} has shape {}, but needs {} elements", what, shape, Expr(count)));
  return b(ops::Reshape{{count}}, {call.input(position)});
}

Exprs read_indices(Call& call, size_t position, size_t count, std::string_view what) {
  call.replace_input(position, read_vector(call, position, count, what));
  return call.indices(position);
}

}  // namespace tenon::onnx
