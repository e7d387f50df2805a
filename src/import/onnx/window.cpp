// Convolutions and pooling.

#include "ops/window.h"
#include "import/onnx/converters.h"
#include "import/onnx/window_attributes.h"
#include "ops/checks.h"
#include "ops/conv_transpose.h"
#include "ops/elementwise.h"
#include "ops/reduction.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

Value conv(Call& call) {
  Values inputs{call.input(0), call.input(1)};
  if (call.has_input(2)) inputs.push_back(call.input(2));
  return call.b(ops::Conv{read_window(call, read_filter_size(call)), call.integer("group", 1)},
                inputs);
}

Value conv_transpose(Call& call) {
  Builder& b = call.b;
  const Shape filter = read_filter_size(call);
  const size_t rank = filter.size();
  const ops::Window window = read_explicit_window(call, rank);
  const std::string_view mode = read_auto_pad(call);
  const Integers extra = call.integers("output_padding", Integers(rank, 0));
  Integers stated = call.integers("output_shape", {});
  // Some exporters include the batch and the channels.
  if (stated.size() == rank + 2) stated = drop(stated, 2);
  if (extra.size() != rank || (!stated.empty() && stated.size() != rank)) {
    model_error("output_padding and output_shape need an entry for each of {} axes", rank);
  }
  ops::ConvTranspose op{window.strides, window.dilations, {}, {}, call.integer("group", 1)};
  for (size_t axis = 0; axis < rank; ++axis) {
    if (extra[axis] < 0) model_error("output_padding is negative");
    const Expr length = b.shape(call.input(0))[axis + 2];
    const Expr uncropped = (length - 1) * window.strides[axis] + extra[axis] +
                           (filter[axis] - 1) * window.dilations[axis] + 1;
    if (stated.empty() && !mode.starts_with("SAME")) {
      op.before.push_back(mode == "VALID" ? 0 : window.before[axis]);
      op.size.push_back(mode == "VALID" ? uncropped
                                        : uncropped - window.before[axis] - window.after[axis]);
      continue;
    }
    op.size.push_back(stated.empty() ? length * window.strides[axis] : stated[axis]);
    const Expr total = max(uncropped - op.size[axis], 0);
    op.before.push_back(mode == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2));
  }
  const Value result = b(op, {call.input(0), call.input(1)});
  return call.has_input(2) ? ops::add_bias(b, result, call.input(2)) : result;
}

ops::Pool read_pool(Call& call, ops::PoolKind kind) {
  const Integers size = call.integers("kernel_shape");
  return {kind, size, read_window(call, to_exprs(size)), call.flag("ceil_mode")};
}

Values max_pool(Call& call) {
  const ops::MaxPoolPositions positions{read_pool(call, ops::PoolKind::Max),
                                        call.flag("storage_order")};
  const Value largest = call.b(positions.pool, {call.input(0)});
  if (!call.wants_output(1)) return {largest};
  return {largest, call.b(positions, {call.input(0), largest})};
}

Value average_pool(Call& call) {
  const auto kind =
      call.flag("count_include_pad") ? ops::PoolKind::PaddedAverage : ops::PoolKind::Average;
  const ops::Pool pool = read_pool(call, kind);
  const bool is_dilated =
      std::ranges::any_of(pool.window.dilations, [](int64_t step) { return step > 1; });
  // ONNX's tests count the last window's overhang here. ONNX Runtime does not, and neither does
  // PyTorch, whose models have no dilations.
  if (kind == ops::PoolKind::PaddedAverage && pool.round_up && is_dilated) {
    unsupported("ceil_mode with both count_include_pad and dilations has no agreed meaning");
  }
  return call.b(pool, {call.input(0)});
}

/// The p-norm of the elements that `sum` adds up.
Value norm(Call& call, const Op& sum) {
  Builder& b = call.b;
  const Value x = call.input(0);
  ops::common_type(b, {x}, ops::Domain::Float);
  const int64_t order = call.integer("p", 2);
  if (order < 1) model_error("p is {}", order);
  if (order == 2) return ops::apply(b, ops::UnaryFunction::Sqrt, b(sum, {ops::mul(b, x, x)}));
  const auto power = [&](Value base, double exponent) {
    if (order == 1) return base;
    return ops::apply(b, ops::BinaryFunction::Pow, base, ops::number(b, x, exponent));
  };
  const auto p = static_cast<double>(order);
  return power(b(sum, {power(ops::apply(b, ops::UnaryFunction::Abs, x), p)}), 1 / p);
}

Value global_lp_pool(Call& call) {
  ops::require_rank_at_least(call.b, call.input(0), 2);
  return norm(call, ops::Reduce{Reducer::Sum, iota(2, call.b.rank(call.input(0)))});
}

}  // namespace

Converters window_converters() {
  return {
      {"AveragePool", 1, average_pool},
      multiplying({"Conv", 3, conv}),
      multiplying({"ConvTranspose", 3, conv_transpose}),
      {"GlobalLpPool", 1, global_lp_pool},
      {"LpPool", 1, [](Call& call) { return norm(call, read_pool(call, ops::PoolKind::Sum)); }},
      {"MaxPool", 1, max_pool},
  };
}

}  // namespace tenon::onnx
