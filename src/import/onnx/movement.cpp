#include "ops/movement.h"

#include "import/onnx/converters.h"
#include "import/onnx/scope.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

Value transpose(Call& call) {
  Integers reversed = iota(0, call.b.rank(call.input(0)));
  std::ranges::reverse(reversed);
  return call.b(ops::Transpose{call.integers("perm", reversed)}, {call.input(0)});
}

/// Reads the starts, ends or steps. Their length may be symbolic if the others tell it.
Exprs slice_input(const Call& call, size_t position) {
  const auto length = [&](size_t i) {
    return call.has_input(i) ? product(call.b.shape(call.input(i))).as_integer() : std::nullopt;
  };
  if (length(position)) return call.indices(position);
  for (const int64_t other : iota(1, 5)) {
    if (length(other)) return call.indices(position, *length(other));
  }
  return call.b.rank(call.input(0)) == 1 ? call.indices(position, 1) : call.indices(position);
}

Value slice_op(Call& call) {
  Builder& b = call.b;
  const Value x = call.input(0);
  const bool has_attributes = call.opset() < 10;
  const Exprs starts = has_attributes ? to_exprs(call.integers("starts")) : slice_input(call, 1);
  const Exprs ends = has_attributes ? to_exprs(call.integers("ends")) : slice_input(call, 2);
  const Exprs steps = call.has_input(4) ? slice_input(call, 4) : Exprs(starts.size(), 1);
  const Integers axes = ops::normalize_axes(
      call.integers_or_input("axes", 10, 3).value_or(iota(0, std::ssize(starts))), b.rank(x));
  if (ends.size() != starts.size() || steps.size() != starts.size() ||
      axes.size() != starts.size()) {
    model_error("starts, ends, axes and steps differ in length");
  }

  ops::Slice op{Exprs(b.rank(x), 0), Exprs(b.rank(x), 1), b.shape(x)};
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr step = clamp(steps[i], -kLargestSize, kLargestSize);
    b.require(!equal(step, 0), Message("a step is 0"));
    const Expr& size = op.shape[axes[i]];
    // A slice such as `i:i+1` in a loop has a fixed size if the loop ends in time.
    if (step == 1 && !starts[i].is_constant() && starts[i].bounds().low >= 0 &&
        (starts[i] <= ends[i]).is_true() &&
        (call.scope().in_last_iteration(ends[i]) <= size).is_true()) {
      op.starts[axes[i]] = starts[i];
      op.shape[axes[i]] = ends[i] - starts[i];
    } else {
      ops::narrow_slice(op, axes[i], starts[i], ends[i], step);
    }
  }
  return b(op, {x});
}

Shape split_sizes(Call& call, const Expr& axis_size) {
  const auto parts = static_cast<int64_t>(call.output_count());
  if (call.has_input(1)) return call.indices(1);
  if (call.opset() < 13 && call.has("split")) return to_exprs(call.integers("split"));
  if (parts == 0 || call.integer("num_outputs", parts) != parts) {
    model_error("it has {} outputs, not num_outputs", parts);
  }
  Shape sizes(parts, ceil_div(axis_size, parts));
  if (call.opset() >= 18) sizes.back() = axis_size - sizes[0] * (parts - 1);
  return sizes;
}

Values split(Call& call) {
  Builder& b = call.b;
  const Value x = call.input(0);
  const int64_t axis = call.axis(0);
  const Expr axis_size = b.shape(x)[axis];
  const Shape sizes = split_sizes(call, axis_size);
  if (sizes.size() != call.output_count()) {
    model_error("it has {} outputs, but {} sizes", call.output_count(), sizes.size());
  }
  Exprs starts{0};
  for (const Expr& size : sizes) starts.push_back(starts.back() + size);
  b.require(equal(starts.back(), axis_size),
            Message("parts of sizes {} do not make up {}", sizes, axis_size));
  return map(iota(0, std::ssize(sizes)),
             [&](int64_t part) { return ops::slice_axis(b, x, axis, starts[part], sizes[part]); });
}

Value pad(Call& call) {
  Builder& b = call.b;
  const Value x = call.input(0);
  const int64_t rank = b.rank(x);
  const Exprs pads = call.opset() < 11 ? to_exprs(call.integers("pads")) : call.indices(1);
  const Integers axes =
      call.has_input(3) ? ops::normalize_axes(call.constant_integers(3), rank) : iota(0, rank);
  if (pads.size() != 2 * axes.size())
    model_error("it has {} pads for {} axes", pads.size(), axes.size());

  using enum ops::PadMode;
  const auto mode = call.choose<ops::PadMode>(
      "mode", {{"constant", Constant}, {"edge", Edge}, {"reflect", Reflect}, {"wrap", Wrap}});
  ops::Pad op{Exprs(rank, 0), Exprs(rank, 0), mode};
  for (size_t i = 0; i < axes.size(); ++i) {
    op.before[axes[i]] = pads[i];
    op.after[axes[i]] = pads[axes.size() + i];
  }
  const double fill = call.opset() < 11 ? call.real("value", 0) : 0;
  if (mode != Constant) return b(op, {x});
  return b(op, {x, call.has_input(2) ? call.scalar_input(2) : ops::number(b, x, fill)});
}

Value concat_op(Call& call) {
  const int64_t axis = ops::normalize_axis(call.integer("axis"), call.b.rank(call.input(0)));
  return call.b(ops::Concat{axis}, call.inputs());
}

Value gather(Call& call, const Op& op) { return call.b(op, {call.input(0), call.input(1)}); }

}  // namespace

Converters movement_converters() {
  const Converters converters{
      {"Concat", kAnyNumber, concat_op},
      {"Expand", 2,
       [](Call& call) { return call.b(ops::Expand{call.indices(1)}, {call.input(0)}); }},
      {"Gather", 2, [](Call& call) { return gather(call, ops::Gather{call.axis(0)}); }},
      {"GatherElements", 2,
       [](Call& call) { return gather(call, ops::GatherElements{call.axis(0)}); }},
      {"GatherND", 2,
       [](Call& call) { return gather(call, ops::GatherNd{call.integer("batch_dims", 0)}); }},
      {"Pad", 4, pad},
      {"Slice", 5, slice_op},
      {"Split", 2, split},
      {"Tile", 2, [](Call& call) { return call.b(ops::Tile{call.indices(1)}, {call.input(0)}); }},
      {"Transpose", 1, transpose},
  };
  return map(converters, moving);
}

}  // namespace tenon::onnx
