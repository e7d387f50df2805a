#include "ops/regions.h"

#include <array>

#include "ops/checks.h"
#include "ops/interpolation.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

void check(Builder& b, const Values& inputs, const Integers& size) {
  common_type(b, take(inputs, 2), Domain::Float);
  common_type(b, {inputs[2]}, Domain::Integer);
  const Shape input = b.shape(inputs[0]);
  const Shape boxes = b.shape(inputs[1]);
  const Shape images = b.shape(inputs[2]);
  const Message misfit("the input {}, boxes {} and batch indices {} do not fit", input, boxes,
                       images);
  b.require(boolean(input.size() == 4 && boxes.size() == 2 && images.size() == 1), misfit);
  b.require(equal(boxes[1], 4) & equal(boxes[0], images[0]), misfit);
  b.require(equal(boxes[0], 0) | ((input[0] > 0) & (input[2] > 0) & (input[3] > 0)), misfit);
  if (size.size() != 2 || size[0] < 1 || size[1] < 1) {
    model_error("cannot pool a box to size [{}]", join(size, ","));
  }
}

void require_images_exist(Builder& b, const Values& inputs) {
  const Expr batch = b.shape(inputs[0])[0];
  const auto exists = [&](const Exprs& at) {
    const Expr image = cast(DType::Int64, b.load(inputs[2], at));
    return (image >= 0) & (image < cast(DType::Int64, batch));
  };
  b.require_everywhere(b.shape(inputs[2]), exists,
                       Message("a batch index is out of range for {} images", batch));
}

/// Loads a pixel from the image and channel that position `at` of the result belongs to.
Expr load_pixel(Builder& b, const Values& inputs, const Exprs& at, const Expr& row,
                const Expr& column) {
  const Expr image = nearest_index(b.load(inputs[2], {at[0]}), b.shape(inputs[0])[0]);
  return b.load(inputs[0], {image, at[1], cast(DType::Index, row), cast(DType::Index, column)});
}

Shape result_shape(const Builder& b, const Values& inputs, const Integers& size) {
  return {b.shape(inputs[1])[0], b.shape(inputs[0])[1], size[0], size[1]};
}

/// A box's two ends along `axis`, which is 0 for the rows and 1 for the columns.
std::pair<Expr, Expr> scaled_ends(Builder& b, Value boxes, const Expr& box, int axis,
                                  double scale) {
  const Expr factor = real(b.dtype(boxes), scale);
  return {b.load(boxes, {box, 1 - axis}) * factor, b.load(boxes, {box, 3 - axis}) * factor};
}

/// Reads the largest `count` within `extents` as a size, clamped to `[1, limit]`.
Expr read_largest(Builder& b, const Shape& extents, const Expr& limit, const Builder::Body& count) {
  const Value largest = b.reduce(Reducer::Max, {}, extents, [&](const Exprs&, const Exprs& over) {
    return cast(DType::Int64, count(over));
  });
  return b.read_sizes(b.compute({1}, [&](const Exprs&) {
    return max(min(b.load(largest, {}), cast(DType::Int64, limit)), integer(DType::Int64, 1));
  }))[0];
}

/// How a box is sampled along one axis, in floats.
struct Bins {
  Expr start;
  Expr width;
  Expr samples;
};

Bins find_bins(Builder& b, const RoiAlign& op, Value boxes, const Expr& box, int axis) {
  const auto [low, high] = scaled_ends(b, boxes, box, axis, op.scale);
  const Expr shift = real_like(low, op.half_pixel ? 0.5 : 0);
  const Expr extent = (high - shift) - (low - shift);
  const Expr width = (op.half_pixel ? extent : max(extent, real_like(low, 1))) /
                     integer(low.type(), op.size[axis]);
  return {low - shift, width, op.samples > 0 ? integer(low.type(), op.samples) : ceil(width)};
}

/// The pixels that one axis reads and their weights, each `[R, bins, taps]`. A sample has two taps.
struct Taps {
  Value positions;
  Value weights;
};

Taps find_taps(Builder& b, const RoiAlign& op, const Values& inputs, int axis) {
  const DType type = b.dtype(inputs[0]);
  const Expr length = b.shape(inputs[0])[axis + 2];
  const Expr zero = real(type, 0);
  const Expr one = real(type, 1);
  const auto tap = [&](const Exprs& at) {
    const Bins bins = find_bins(b, op, inputs[1], at[0], axis);
    const Expr origin = bins.start + cast(type, at[1]) * bins.width;
    Expr sample = cast(type, floor_div(at[2], 2));
    if (op.samples == 0) {
      // Samples before the image are all zero, so all but the last few of them are skipped.
      const Expr skipped = floor((-one - origin) * bins.samples / bins.width) - real(type, 2);
      sample = sample + clamp(skipped, zero, bins.samples - one);
    }
    // A box with fewer samples than the bound repeats its last, which cannot change a maximum.
    const Expr place =
        origin + (min(sample, bins.samples - one) + real(type, 0.5)) * bins.width / bins.samples;
    const Expr within = clamp(place, zero, cast(type, length - 1));
    const Expr position = floor(within) + cast(type, floor_mod(at[2], 2));
    Expr weight = one - abs(position - within);
    if (op.reducer == Reducer::Sum)
      weight = select(sample < bins.samples, weight / bins.samples, zero);
    const Expr counts = (bins.samples > zero) & (place >= -one) & (place <= cast(type, length));
    return std::pair(cast(DType::Int64, nearest_index(position, length)),
                     select(counts, weight, zero));
  };
  const Shape shape{b.shape(inputs[1])[0], op.size[axis], 2 * op.most_samples[axis]};
  return {b.compute(shape, [&](const Exprs& at) { return tap(at).first; }),
          b.compute(shape, [&](const Exprs& at) { return tap(at).second; })};
}

/// A bin's half-open range of pixels along one axis, as int64.
std::pair<Expr, Expr> find_pixels(Builder& b, const MaxRoiPool& op, const Values& inputs,
                                  const Exprs& box_and_bin, int axis) {
  const auto [low, high] = scaled_ends(b, inputs[1], box_and_bin[0], axis, op.scale);
  const DType type = low.type();
  const auto rounded = [&](const Expr& x) {
    const Expr magnitude = floor(abs(x) + real(type, 0.5));
    return select(x < real(type, 0), -magnitude, magnitude);
  };
  const Expr start = rounded(low);
  const Expr width =
      max(rounded(high) - start + real(type, 1), real(type, 1)) / integer(type, op.size[axis]);
  const auto within = [&](const Expr& offset) {
    return cast(DType::Int64, nearest_index(start + offset, b.shape(inputs[0])[axis + 2] + 1));
  };
  return {within(floor(cast(type, box_and_bin[1]) * width)),
          within(ceil(cast(type, box_and_bin[1] + 1) * width))};
}

}  // namespace

Attributes RoiAlign::attributes() const {
  return {{"by", to_string(reducer)},
          {"size", size},
          {"scale", real(DType::Float64, scale)},
          {"half_pixel", int64_t{half_pixel}},
          {"samples", samples},
          {"most_samples", most_samples}};
}

void RoiAlign::bound_samples(Builder& b, const Values& inputs) {
  check(b, inputs, size);
  if (samples < 0) model_error("the number of samples is {}", samples);
  most_samples = {samples, samples};
  if (samples > 0) return;
  for (const int axis : {0, 1}) {
    // Samples are at least half a pixel apart, so this many span the image and both its margins.
    const Expr limit = 2 * b.shape(inputs[0])[axis + 2] + 10;
    most_samples[axis] = read_largest(b, b.shape(inputs[2]), limit, [&](const Exprs& at) {
      return find_bins(b, *this, inputs[1], at[0], axis).samples;
    });
  }
}

Value RoiAlign::define(Builder& b, const Values& inputs) const {
  check(b, inputs, size);
  require_images_exist(b, inputs);
  const Taps rows = find_taps(b, *this, inputs, 0);
  const Taps columns = find_taps(b, *this, inputs, 1);
  return b.reduce(reducer, result_shape(b, inputs, size),
                  {2 * most_samples[0], 2 * most_samples[1]},
                  [&](const Exprs& at, const Exprs& tap) {
                    const Exprs row{at[0], at[2], tap[0]};
                    const Exprs column{at[0], at[3], tap[1]};
                    return b.load(rows.weights, row) * b.load(columns.weights, column) *
                           load_pixel(b, inputs, at, b.load(rows.positions, row),
                                      b.load(columns.positions, column));
                  });
}

Attributes MaxRoiPool::attributes() const {
  return {{"size", size}, {"scale", real(DType::Float64, scale)}, {"most_pixels", most_pixels}};
}

void MaxRoiPool::bound_pixels(Builder& b, const Values& inputs) {
  check(b, inputs, size);
  most_pixels = map(std::array{0, 1}, [&](int axis) {
    const Shape bins{b.shape(inputs[1])[0], size[axis]};
    return read_largest(b, bins, b.shape(inputs[0])[axis + 2], [&](const Exprs& at) {
      const auto [begin, end] = find_pixels(b, *this, inputs, at, axis);
      return end - begin;
    });
  });
}

Value MaxRoiPool::define(Builder& b, const Values& inputs) const {
  check(b, inputs, size);
  require_images_exist(b, inputs);
  const Shape shape = result_shape(b, inputs, size);
  const Values ends = map(std::array{0, 1}, [&](int axis) {
    return b.compute({shape[0], size[axis], 2}, [&](const Exprs& at) {
      const auto [begin, end] = find_pixels(b, *this, inputs, at, axis);
      return select(at[2] < 1, begin, end);
    });
  });
  const auto end = [&](const Exprs& at, int axis, int which) {
    return b.load(ends[axis], {at[0], at[axis + 2], which});
  };
  const Value largest =
      b.reduce(Reducer::Max, shape, most_pixels, [&](const Exprs& at, const Exprs& tap) {
        const auto pixel = [&](int axis) {
          const Expr wanted = end(at, axis, 0) + cast(DType::Int64, tap[axis]);
          return nearest_index(min(wanted, end(at, axis, 1) - 1), b.shape(inputs[0])[axis + 2]);
        };
        return load_pixel(b, inputs, at, pixel(0), pixel(1));
      });
  return b.compute(shape, [&](const Exprs& at) {
    return select((end(at, 0, 0) < end(at, 0, 1)) & (end(at, 1, 0) < end(at, 1, 1)),
                  b.load(largest, at), real(b.dtype(largest), 0));
  });
}

}  // namespace tenon::ops
