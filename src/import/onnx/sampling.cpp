// Operators that interpolate: resizing, grid sampling, deformable convolution and region pooling.

#include <cmath>

#include "import/onnx/converters.h"
#include "import/onnx/window_attributes.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "ops/regions.h"
#include "ops/resize.h"
#include "ops/sample.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

using ops::Alignment;
using ops::Interpolation;
using ops::Rounding;

/// A scale that is a multiple of 1 / kScaleParts gives sizes by integer arithmetic.
constexpr int64_t kScaleParts = 256;

Expr widen(const Expr& x) { return cast(DType::Float64, x); }

Interpolation read_interpolation(Call& call) {
  return call.choose<Interpolation>("mode", {{"nearest", Interpolation::Nearest},
                                             {"linear", Interpolation::Linear},
                                             {"bilinear", Interpolation::Linear},
                                             {"cubic", Interpolation::Cubic},
                                             {"bicubic", Interpolation::Cubic}});
}

ops::ResizeMethod read_resize_method(Call& call) {
  return {
      .interpolation = read_interpolation(call),
      .alignment = call.choose<Alignment>("coordinate_transformation_mode",
                                          {{"half_pixel", Alignment::Centers},
                                           {"half_pixel_symmetric", Alignment::SymmetricCenters},
                                           {"pytorch_half_pixel", Alignment::CentersOrFirst},
                                           {"tf_half_pixel_for_nn", Alignment::CentersFromOrigin},
                                           {"asymmetric", Alignment::Origins},
                                           {"align_corners", Alignment::Ends},
                                           {"tf_crop_and_resize", Alignment::Crop}}),
      .rounding = call.choose<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::HalfDown},
                                                         {"round_prefer_ceil", Rounding::HalfUp},
                                                         {"floor", Rounding::Down},
                                                         {"ceil", Rounding::Up}}),
      .cubic_slope = call.real("cubic_coeff_a", -0.75),
      .antialias = call.flag("antialias"),
      .exclude_outside = call.flag("exclude_outside"),
      .fill = call.real("extrapolation_value", 0),
  };
}

Exprs read_reals(Call& call, size_t position, size_t count, std::string_view what) {
  ops::common_type(call.b, {call.input(position)}, ops::Domain::Float);
  return map(call.b.read(read_vector(call, position, count, what)), widen);
}

/// Rounds a non-negative float down to a size.
Expr to_size(Builder& b, const Expr& x) {
  const Expr size = cast(DType::Int64, min(x, ops::real_like(x, 2.0 * kLargestSize)));
  if (size.is_constant()) return cast(DType::Index, size);
  return b.read_sizes(b.elements(DType::Int64, {1}, {size}))[0];
}

Expr scaled_size(Builder& b, const Expr& length, const Expr& scale) {
  const double parts = scale.as_real().value_or(0) * kScaleParts;
  if (parts >= 1 && parts <= kScaleParts * kScaleParts && parts == std::floor(parts)) {
    const int64_t common = std::gcd(static_cast<int64_t>(parts), kScaleParts);
    return floor_div(length * (static_cast<int64_t>(parts) / common), kScaleParts / common);
  }
  // The product is rounded to float32, the scale's precision, so that 10 times 0.7 is 7.
  const Expr size = widen(cast(DType::Float32, widen(length) * scale));
  return to_size(b, select(equal(scale, real(DType::Float64, 1)), widen(length), size));
}

using Steps = std::vector<ops::Resize>;

Steps steps_by_scales(Call& call, const ops::ResizeMethod& method, const Integers& axes,
                      const Exprs& scales) {
  Builder& b = call.b;
  Steps steps;
  for (size_t i = 0; i < axes.size(); ++i) {
    b.require(scales[i] > real(DType::Float64, 0), Message("a scale is not positive"));
    const Expr size = scaled_size(b, b.shape(call.input(0))[axes[i]], scales[i]);
    steps.push_back({method, axes[i], size, scales[i], real(DType::Float64, 1)});
  }
  return steps;
}

Steps steps_by_sizes(Call& call, const ops::ResizeMethod& method, const Integers& axes,
                     std::string_view policy) {
  const Exprs sizes = read_indices(call, 3, axes.size(), "sizes");
  const Shape lengths = permute(call.b.shape(call.input(0)), axes);
  Steps steps;
  for (size_t i = 0; i < axes.size(); ++i) {
    call.b.require(sizes[i] >= 0, Message("the sizes {} are negative", sizes));
    steps.push_back({method, axes[i], sizes[i], widen(sizes[i]), widen(lengths[i])});
  }
  if (policy == "stretch" || steps.empty()) return steps;
  Expr numerator = steps[0].numerator;
  Expr denominator = steps[0].denominator;
  for (const ops::Resize& step : drop(steps, 1)) {
    const Expr own = step.numerator * denominator;
    const Expr best = numerator * step.denominator;
    const Expr wins = policy == "not_larger" ? own < best : own > best;
    numerator = select(wins, step.numerator, numerator);
    denominator = select(wins, step.denominator, denominator);
  }
  for (ops::Resize& step : steps) {
    step.size =
        to_size(call.b, step.denominator * numerator / denominator + real(DType::Float64, 0.5));
    step.numerator = numerator;
    step.denominator = denominator;
  }
  return steps;
}

/// Applies `function`, which takes floats, to integers too, and rounds its result for them.
Value through_floats(Builder& b, Value x, const std::function<Value(Value)>& function) {
  const DType type = b.dtype(x);
  if (!is_integer(type)) return function(x);
  const Value floats = b(ops::Cast{byte_size(type) <= 2 ? DType::Float32 : DType::Float64}, {x});
  return b(ops::Cast{type}, {ops::apply(b, ops::UnaryFunction::Round, function(floats))});
}

Value apply_steps(Call& call, Steps steps) {
  // Shrinking axes go first. The last axis, whose loads are strided, goes when the tensor is
  // smallest.
  std::ranges::sort(steps, {}, [](const ops::Resize& step) {
    const bool shrinks = (step.numerator < step.denominator).is_true();
    return std::pair(!shrinks, shrinks ? step.axis : -step.axis);
  });
  const auto apply = [&](Value x) {
    for (const ops::Resize& step : steps) x = call.b(step, {x});
    return x;
  };
  const bool only_moves = steps.empty() || steps[0].method.interpolation == Interpolation::Nearest;
  return only_moves ? apply(call.input(0)) : through_floats(call.b, call.input(0), apply);
}

/// Converts Upsample, and also Resize before opset 11.
Value upsample(Call& call) {
  const Integers axes = iota(0, call.b.rank(call.input(0)));
  const ops::ResizeMethod method{read_interpolation(call)};
  if (method.interpolation == Interpolation::Cubic) model_error("mode cubic needs opset 11");
  const Exprs scales =
      call.opset() >= 9
          ? read_reals(call, 1, axes.size(), "scales")
          : map(call.reals("scales"), [](double scale) { return real(DType::Float64, scale); });
  if (scales.size() != axes.size())
    model_error("it needs a scale for each of {} axes", axes.size());
  return apply_steps(call, steps_by_scales(call, method, axes, scales));
}

Value resize(Call& call) {
  if (call.opset() < 11) {
    if (call.input_count() > 2) model_error("before opset 11, it takes 2 inputs");
    return upsample(call);
  }
  Builder& b = call.b;
  const int64_t rank = b.rank(call.input(0));
  const Integers axes = map(call.integers("axes", iota(0, rank)),
                            [&](int64_t axis) { return ops::normalize_axis(axis, rank); });
  ops::normalize_axes(axes, rank);
  const ops::ResizeMethod method = read_resize_method(call);
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  // An empty tensor stands for an input that is left out.
  const auto count = [&](size_t position) {
    return call.has_input(position) ? product(b.shape(call.input(position))) : 0;
  };
  const bool has_sizes = count(3) != 0;
  b.require(has_sizes ? equal(count(2), 0) : count(2) > 0,
            Message("it needs either scales or sizes, and not both"));
  Steps steps =
      has_sizes ? steps_by_sizes(call, method, axes, policy)
                : steps_by_scales(call, method, axes, read_reals(call, 2, axes.size(), "scales"));
  if (method.alignment == Alignment::Crop && count(1) != 0) {
    const Exprs region = read_reals(call, 1, 2 * axes.size(), "roi");
    for (size_t i = 0; i < steps.size(); ++i) {
      steps[i].start = region[i];
      steps[i].end = region[axes.size() + i];
    }
  }
  return apply_steps(call, std::move(steps));
}

Value grid_sample(Call& call) {
  using ops::Boundary;
  Builder& b = call.b;
  const Value grid = call.input(1);
  const DType type = ops::common_type(b, {grid}, ops::Domain::Float);
  const Shape input = b.shape(call.input(0));
  const Shape points = b.shape(grid);
  const int64_t rank = std::ssize(input) - 2;
  b.require(rank > 0 && points.size() == input.size() ? equal(points.back(), rank) : boolean(false),
            Message("a grid of shape {} does not fit the input {}", points, input));
  const bool ends_meet = call.flag("align_corners");
  const ops::Sample op{
      call.has("mode") ? read_interpolation(call) : Interpolation::Linear,
      call.choose<Boundary>("padding_mode",
                            {{"zeros", Boundary::Zeros},
                             {"border", Boundary::Edge},
                             {"reflection", ends_meet ? Boundary::Reflect : Boundary::Mirror}})};
  const Values coordinates = map(iota(0, rank), [&](int64_t axis) {
    return b.compute(take(points, rank + 1), [&](const Exprs& at) {
      const Expr one = real(type, 1);
      const Expr half = real(type, 0.5);
      const Expr shifted = b.load(grid, concat(at, {rank - 1 - axis})) + one;
      const Expr length = cast(type, input[axis + 2]);
      return ends_meet ? shifted * half * (length - one) : (shifted * length - one) * half;
    });
  });
  const auto sample = [&](Value x) { return b(op, concat({x}, coordinates)); };
  return op.interpolation == Interpolation::Nearest ? sample(call.input(0))
                                                    : through_floats(b, call.input(0), sample);
}

Value affine_grid(Call& call) {
  Builder& b = call.b;
  const Value theta = call.input(0);
  const DType type = ops::common_type(b, {theta}, ops::Domain::Float);
  const Shape matrices = b.shape(theta);
  if (matrices.size() != 3) model_error("theta must have 3 axes, but is {}", b.type(theta));
  auto known = (product(b.shape(call.input(1))) - 2).as_integer();
  if (!known) known = matrices[1].as_integer();
  if (!known) unsupported("the length of size decides the rank, so it must be fixed");
  const int64_t rank = *known;
  if (rank != 2 && rank != 3) model_error("a grid must have 2 or 3 axes, not {}", rank);
  const Exprs size = read_indices(call, 1, rank + 2, "size");
  b.require(equal(matrices[0], size[0]) & equal(matrices[1], rank) & equal(matrices[2], rank + 1),
            Message("theta has shape {}, which does not fit the size {}", matrices, size));
  const bool ends_meet = call.flag("align_corners");
  return b.compute(concat(concat({matrices[0]}, drop(size, 2)), {rank}), [&](const Exprs& at) {
    Expr sum = b.load(theta, {at[0], at.back(), rank});
    for (int64_t axis = 0; axis < rank; ++axis) {
      const Expr steps = ends_meet ? max(size[axis + 2] - 1, 1) : size[axis + 2];
      const Expr place = cast(type, 2 * at[axis + 1] + (ends_meet ? 0 : 1) - steps);
      sum = sum + b.load(theta, {at[0], at.back(), rank - 1 - axis}) * (place / cast(type, steps));
    }
    return sum;
  });
}

void require_shape(Builder& b, Value x, const Shape& wanted, std::string_view what) {
  const Shape shape = b.shape(x);
  ops::require_same_shape(b, shape, wanted,
                          Message("{} has shape {}, but needs {}", what, shape, wanted));
}

/// Samples the input at each tap of each deformed window, giving `[N, C * taps, output size...]`.
Value sample_deformed_taps(Call& call, const Shape& size) {
  Builder& b = call.b;
  const Value offsets = call.input(2);
  const DType type = ops::common_type(b, {call.input(0), offsets}, ops::Domain::Float);
  const Shape input = b.shape(call.input(0));
  const int64_t rank = std::ssize(size);
  const ops::Window window = read_explicit_window(call, rank);
  const int64_t groups = call.integer("offset_group", 1);
  b.require(groups > 0 ? equal(floor_mod(input[1], groups), 0) : boolean(false),
            Message("{} channels do not divide into {} offset groups", input[1], groups));
  const Shape output_size = ops::count_windows(b, call.input(0), window, size);
  const Expr taps = product(size);
  require_shape(b, offsets, concat({input[0], groups * taps * rank}, output_size), "offset");

  // Each offset group is sampled as an image of its own.
  const Shape images{input[0] * groups, floor_div(input[1], groups)};
  Values inputs{b(ops::Reshape{concat(images, drop(input, 2))}, {call.input(0)})};
  for (int64_t axis = 0; axis < rank; ++axis) {
    inputs.push_back(b.compute(concat({images[0], taps}, output_size), [&](const Exprs& at) {
      const Expr regular = at[axis + 2] * window.strides[axis] - window.before[axis] +
                           unflatten(at[1], size)[axis] * window.dilations[axis];
      const Expr channel = (floor_mod(at[0], groups) * taps + at[1]) * rank + axis;
      return cast(type, regular) +
             b.load(offsets, concat({floor_div(at[0], groups), channel}, drop(at, 2)));
    }));
  }
  Value samples = b(ops::Sample{Interpolation::Linear, ops::Boundary::Zeros}, inputs);
  if (call.has_input(4)) {
    require_shape(b, call.input(4), concat({input[0], groups * taps}, output_size), "mask");
    samples = ops::mul(b, samples,
                       b(ops::Reshape{concat({images[0], 1, taps}, output_size)}, {call.input(4)}));
  }
  return b(ops::Reshape{concat({input[0], input[1] * taps}, output_size)}, {samples});
}

Value deform_conv(Call& call) {
  Builder& b = call.b;
  const Shape size = read_filter_size(call);
  const Value samples = sample_deformed_taps(call, size);
  const Shape filter = b.shape(call.input(1));
  const Integers ones(size.size(), 1);
  const Exprs zeros(size.size(), 0);
  const Shape pointwise = concat({filter[0], product(drop(filter, 1))}, to_exprs(ones));
  const Value result = b(ops::Conv{{ones, ones, zeros, zeros}, call.integer("group", 1)},
                         {samples, b(ops::Reshape{pointwise}, {call.input(1)})});
  return call.has_input(3) ? ops::add_bias(b, result, call.input(3)) : result;
}

Value roi_align(Call& call) {
  const Values inputs{call.input(0), call.input(1), call.input(2)};
  // Some exporters give the attribute before the opset that brought it.
  const bool half_pixel = (call.opset() >= 16 || call.has("coordinate_transformation_mode")) &&
                          call.choice("coordinate_transformation_mode",
                                      {"half_pixel", "output_half_pixel"}) == "half_pixel";
  ops::RoiAlign op{call.choose<Reducer>("mode", {{"avg", Reducer::Sum}, {"max", Reducer::Max}}),
                   {call.integer("output_height", 1), call.integer("output_width", 1)},
                   call.real("spatial_scale", 1),
                   half_pixel,
                   call.integer("sampling_ratio", 0)};
  op.bound_samples(call.b, inputs);
  return call.b(op, inputs);
}

Value max_roi_pool(Call& call) {
  Builder& b = call.b;
  const Value rois = call.input(1);
  const Shape shape = b.shape(rois);
  b.require(shape.size() == 2 ? equal(shape[1], 5) : boolean(false),
            Message("rois has shape {}, but needs 5 columns", shape));
  const Value images = b(ops::Reshape{{shape[0]}}, {ops::slice_axis(b, rois, 1, 0, 1)});
  const Values inputs{call.input(0), ops::slice_axis(b, rois, 1, 1, 4),
                      b(ops::Cast{DType::Int64}, {images})};
  ops::MaxRoiPool op{call.integers("pooled_shape"), call.real("spatial_scale", 1)};
  op.bound_pixels(b, inputs);
  return b(op, inputs);
}

}  // namespace

Converters sampling_converters() {
  return {
      {"AffineGrid", 2, affine_grid}, {"DeformConv", 5, deform_conv},
      {"GridSample", 2, grid_sample}, {"MaxRoiPool", 2, max_roi_pool},
      {"Resize", 4, resize},          {"RoiAlign", 3, roi_align},
      {"Upsample", 2, upsample},
  };
}

}  // namespace tenon::onnx
