// Operators that rearrange an image, or work across its channels.

#include "import/onnx/converters.h"
#include "import/onnx/window_attributes.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/unpool.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

/// The parameters of DepthToSpace and SpaceToDepth.
struct Blocks {
  Shape input;
  Expr side;
  /// Whether the pixels of a block are neighbouring channels.
  bool are_adjacent;
};

Blocks read_blocks(Call& call) {
  const Value x = call.input(0);
  if (call.b.rank(x) != 4) model_error("the input must have 4 axes, but is {}", call.b.type(x));
  const int64_t side = call.integer("blocksize");
  if (side < 1 || side > kLargestSize / side) model_error("the block size is {}", side);
  return {call.b.shape(x), side, call.choice("mode", {"DCR", "CRD"}) == "CRD"};
}

Value depth_to_space(Call& call) {
  Builder& b = call.b;
  const auto [input, side, are_adjacent] = read_blocks(call);
  b.require(equal(floor_mod(input[1], side * side), 0),
            Message("{} channels do not divide into blocks of side {}", input[1], side));
  const Expr channels = floor_div(input[1], side * side);
  return b.compute({input[0], channels, input[2] * side, input[3] * side}, [&](const Exprs& at) {
    const Expr pixel = floor_mod(at[2], side) * side + floor_mod(at[3], side);
    const Expr channel = are_adjacent ? at[1] * side * side + pixel : pixel * channels + at[1];
    return b.load(call.input(0), {at[0], channel, floor_div(at[2], side), floor_div(at[3], side)});
  });
}

Value space_to_depth(Call& call) {
  Builder& b = call.b;
  const auto [input, side, are_adjacent] = read_blocks(call);
  b.require(equal(floor_mod(input[2], side), 0) & equal(floor_mod(input[3], side), 0),
            Message("shape {} does not divide into blocks of side {}", input, side));
  const Shape shape{input[0], input[1] * side * side, floor_div(input[2], side),
                    floor_div(input[3], side)};
  return b.compute(shape, [&](const Exprs& at) {
    const Exprs part = are_adjacent ? unflatten(at[1], {input[1], side, side})
                                    : permute(unflatten(at[1], {side, side, input[1]}), {2, 0, 1});
    return b.load(call.input(0), {at[0], part[0], at[2] * side + part[1], at[3] * side + part[2]});
  });
}

Value center_crop_pad(Call& call) {
  Builder& b = call.b;
  const Value x = call.input(0);
  const Shape input = b.shape(x);
  const Integers axes = ops::normalize_axes(call.integers("axes", iota(0, b.rank(x))), b.rank(x));
  const Exprs sizes = read_indices(call, 1, axes.size(), "shape");
  Shape shape = input;
  for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = sizes[i];
  return b.compute(shape, [&](Exprs at) {
    Expr inside = boolean(true);
    for (const int64_t axis : axes) {
      const Expr excess = input[axis] - shape[axis];
      at[axis] = at[axis] + floor_div(max(excess, 0), 2) - floor_div(max(-excess, 0), 2);
      inside = inside & in_range(at[axis], input[axis]);
    }
    return guarded(inside, b.load(x, at), integer(b.dtype(x), 0));
  });
}

/// The number of spatial axes, which the length of image_shape or of another list gives.
size_t count_image_axes(Call& call) {
  for (const size_t position : {1, 2}) {
    const auto count = product(call.b.shape(call.input(position))).as_integer();
    if (count) return *count;
  }
  for (const std::string_view name : {"strides", "dilations"}) {
    if (call.has(name)) return call.integers(name).size();
  }
  if (call.has("pads")) return call.integers("pads").size() / 2;
  unsupported("the length of image_shape decides the rank, so it must be fixed");
}

Value col2im(Call& call) {
  const size_t rank = count_image_axes(call);
  return call.b(ops::FoldWindows{read_indices(call, 1, rank, "image_shape"),
                                 read_indices(call, 2, rank, "block_shape"),
                                 read_explicit_window(call, rank)},
                {call.input(0)});
}

Value max_unpool(Call& call) {
  Builder& b = call.b;
  const Integers size = call.integers("kernel_shape");
  const ops::Window window = read_explicit_window(call, size.size());
  Shape shape = b.shape(call.input(0));
  if (shape.size() != size.size() + 2) {
    model_error("a window of {} axes does not fit {}", size.size(), b.type(call.input(0)));
  }
  for (size_t i = 0; i < size.size(); ++i) {
    if (size[i] < 1) model_error("kernel_shape must be positive");
    shape[i + 2] = (shape[i + 2] - 1) * window.strides[i] + (size[i] - 1) * window.dilations[i] +
                   1 - window.before[i] - window.after[i];
  }
  if (call.has_input(2)) shape = read_indices(call, 2, shape.size(), "output_shape");
  for (const Expr& one : shape)
    b.require(one >= 0, Message("the result would have shape {}", shape));
  return ops::unpool(b, call.input(0), call.input(1), shape);
}

Value local_response_norm(Call& call) {
  Builder& b = call.b;
  const Value x = call.input(0);
  const DType type = ops::common_type(b, {x}, ops::Domain::Float);
  ops::require_rank_at_least(b, x, 2);
  const int64_t size = call.integer("size");
  if (size < 1) model_error("the size is {}", size);
  const Shape shape = b.shape(x);
  const Value squares = b.reduce(Reducer::Sum, shape, {size}, [&](Exprs at, const Exprs& tap) {
    at[1] = at[1] + tap[0] - ((size - 1) / 2);
    const Expr neighbour = guarded(in_range(at[1], shape[1]), b.load(x, at), real(type, 0));
    return neighbour * neighbour;
  });
  const Expr gain = real(type, call.real("alpha", 1e-4) / static_cast<double>(size));
  const Expr bias = real(type, call.real("bias", 1));
  const double beta = call.real("beta", 0.75);
  return b.compute(shape, [&](const Exprs& at) {
    const Expr base = bias + gain * b.load(squares, at);
    // The usual exponent needs only square roots, which vectorise.
    return b.load(x, at) / (beta == 0.75 ? sqrt(base) * sqrt(sqrt(base))
                                         : binary(Kind::Pow, base, real(type, beta)));
  });
}

}  // namespace

Converters spatial_converters() {
  return {
      moving({"CenterCropPad", 2, center_crop_pad}),
      {"Col2Im", 3, col2im},
      moving({"DepthToSpace", 1, depth_to_space}),
      {"LRN", 1, local_response_norm},
      {"MaxUnpool", 3, max_unpool},
      moving({"SpaceToDepth", 1, space_to_depth}),
  };
}

}  // namespace tenon::onnx
