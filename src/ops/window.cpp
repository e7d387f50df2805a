#include "ops/window.h"

#include <array>

#include "expr/estimate.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

constexpr size_t kLeadingAxes = 2;

/// The geometry of a window of `size` that slides over an input.
class SlidingWindow {
 public:
  SlidingWindow(Builder& b, Value x, Window window, const Shape& size, bool round_up)
      : window_(std::move(window)) {
    const size_t rank = size.size();
    const auto is_positive = [](int64_t step) { return step > 0; };
    if (window_.strides.size() != rank || window_.dilations.size() != rank ||
        window_.before.size() != rank || std::cmp_not_equal(b.rank(x), rank + kLeadingAxes)) {
      model_error("a window of {} axes, with {} strides, {} dilations and {} pads, does not fit {}",
                  rank, window_.strides.size(), window_.dilations.size(), 2 * window_.before.size(),
                  b.type(x));
    }
    if (!std::ranges::all_of(concat(window_.strides, window_.dilations), is_positive)) {
      model_error("strides and dilations must be positive");
    }
    const Shape input = drop(b.shape(x), kLeadingAxes);
    for (size_t axis = 0; axis < rank; ++axis) {
      const int64_t stride = window_.strides[axis];
      const Expr start = window_.before[axis];
      const Expr span = (size[axis] - 1) * window_.dilations[axis] + 1;
      const Expr slack = input[axis] + start + window_.after[axis] - span;
      b.require((start >= 0) & (window_.after[axis] >= 0), Message("padding is negative"));
      b.require(
          (size[axis] > 0) & (slack > (round_up ? -stride : -1)),
          Message("a window of {} does not fit the input {} with its padding", size, b.shape(x)));
      Expr last = round_up ? ceil_div(slack, stride) : floor_div(slack, stride);
      if (round_up) last = last - select(last * stride >= input[axis] + start, 1, 0);
      output_size_.push_back(last + 1);
      end_padding_.push_back(
          round_up ? max(window_.after[axis], last * stride + span - input[axis] - start)
                   : window_.after[axis]);
    }
  }

  const Shape& output_size() const { return output_size_; }

  Value pad(Builder& b, Value x, const Expr& fill) const {
    const Exprs none(kLeadingAxes, 0);
    return b(Pad{concat(none, window_.before), concat(none, end_padding_)}, {x, b.scalar(fill)});
  }

  /// The indices in the padded input that filter tap `tap` reads for the result at `output`.
  Exprs positions(const Exprs& output, const Exprs& tap) const {
    Exprs result;
    for (size_t axis = 0; axis < output.size(); ++axis) {
      result.push_back(output[axis] * window_.strides[axis] + tap[axis] * window_.dilations[axis]);
    }
    return result;
  }

 private:
  Window window_;
  Shape output_size_;
  /// The padding at the end that the last window needs.
  Exprs end_padding_;
};

/// The divisor of the average at `output`.
Expr count_taps(const Pool& pool, const Shape& input, const Exprs& output) {
  const Window& window = pool.window;
  const bool counts_padding = pool.kind == PoolKind::PaddedAverage;
  Expr count = 1;
  for (size_t axis = 0; axis < output.size(); ++axis) {
    const Expr origin = output[axis] * window.strides[axis] - window.before[axis];
    const Expr begin = counts_padding ? -window.before[axis] : 0;
    const Expr end = input[axis] + (counts_padding ? window.after[axis] : 0);
    const auto taps_below = [&](const Expr& limit) {
      return clamp(ceil_div(limit - origin, window.dilations[axis]), 0, pool.size[axis]);
    };
    count = count * (taps_below(end) - taps_below(begin));
  }
  return count;
}

/// Reduces each window of `padded`. A large one is separable: one pass for each axis takes the sum
/// of its sides, where one pass in all takes their product.
Value reduce_windows(Builder& b, const Pool& pool, Reducer reducer, Value padded,
                     const Shape& result) {
  const auto reduce_along = [&](Value x, const Integers& axes) {
    Shape shape = b.shape(x);
    for (const int64_t axis : axes) shape[axis + kLeadingAxes] = result[axis + kLeadingAxes];
    const Shape taps = to_exprs(permute(pool.size, axes));
    return b.reduce(reducer, shape, taps, [&](Exprs at, const Exprs& tap) {
      for (size_t i = 0; i < axes.size(); ++i) {
        Expr& index = at[axes[i] + kLeadingAxes];
        index = index * pool.window.strides[axes[i]] + tap[i] * pool.window.dilations[axes[i]];
      }
      return b.load(x, at);
    });
  };
  const Integers axes = iota(0, std::ssize(pool.size));
  const auto terms = [](const Shape& shape, double taps) {
    for (const Expr& size : drop(shape, kLeadingAxes))
      taps *= static_cast<double>(estimate_size(size));
    return taps;
  };
  // A pass also stores its result, and the next loads it.
  constexpr double kTermsOfAPass = 4;
  double together = terms(result, 1);
  double apart = 0;
  Shape shape = b.shape(padded);
  for (const int64_t axis : axes) {
    shape[axis + kLeadingAxes] = result[axis + kLeadingAxes];
    together *= static_cast<double>(pool.size[axis]);
    apart += terms(shape, static_cast<double>(pool.size[axis]) + kTermsOfAPass);
  }
  if (together <= apart) return reduce_along(padded, axes);
  for (const int64_t axis : axes) padded = reduce_along(padded, {axis});
  return padded;
}

}  // namespace

Shape count_windows(Builder& b, Value x, const Window& window, const Shape& size) {
  return SlidingWindow(b, x, window, size, false).output_size();
}

Attributes Conv::attributes() const { return concat(window.attributes(), {{"groups", groups}}); }

Value Conv::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  const Value weights = inputs[1];
  const DType type = common_type(b, inputs, Domain::Number);
  require_rank_at_least(b, x, kLeadingAxes + 1);
  require_rank_at_least(b, weights, kLeadingAxes + 1);
  const Shape filter = b.shape(weights);
  if (groups < 1) model_error("the number of groups is {}", groups);
  b.require(equal(filter[1] * groups, b.shape(x)[1]),
            Message("the weights take {} input channels, but the input has {}", filter[1] * groups,
                    b.shape(x)[1]));
  b.require(equal(floor_mod(filter[0], groups), 0),
            Message("{} output channels do not divide into {} groups", filter[0], groups));

  const SlidingWindow sliding(b, x, window, drop(filter, kLeadingAxes), false);
  const Value padded = sliding.pad(b, x, integer(type, 0));
  const Expr batch = b.shape(x)[0];
  const Expr group_size = floor_div(filter[0], groups);
  // A symbolic multiplier of a depthwise window is nearly always 1, so it gets no axis of its own.
  if (filter[1] == 1 && groups > 1 && !group_size.is_constant()) {
    const Value result = b.reduce(
        Reducer::Sum, concat({batch, filter[0]}, sliding.output_size()), drop(filter, kLeadingAxes),
        [&](const Exprs& at, const Exprs& tap) {
          const Exprs place = sliding.positions(drop(at, kLeadingAxes), tap);
          return b.load(padded, concat({at[0], floor_div(at[1], max(group_size, 1))}, place)) *
                 b.load(weights, concat({at[1], 0}, tap));
        });
    return inputs.size() == 2 ? result : add_bias(b, result, inputs[2]);
  }
  const Value grouped =
      b.reduce(Reducer::Sum, concat({batch, groups, group_size}, sliding.output_size()),
               drop(filter, 1), [&](const Exprs& at, const Exprs& over) {
                 const Expr& group = at[1];
                 const Exprs place = sliding.positions(drop(at, 3), drop(over, 1));
                 return b.load(padded, concat({at[0], group * filter[1] + over[0]}, place)) *
                        b.load(weights, concat({group * group_size + at[2]}, over));
               });
  const Value result = b(Reshape{concat({batch, filter[0]}, sliding.output_size())}, {grouped});
  return inputs.size() == 2 ? result : add_bias(b, result, inputs[2]);
}

Value add_bias(Builder& b, Value x, Value bias) {
  const Shape shape = b.shape(bias);
  const Expr channels = b.shape(x)[1];
  b.require(shape.size() == 1 ? equal(shape[0], channels) : boolean(false),
            Message("the bias has shape {}, but there are {} output channels", shape, channels));
  return add(b, x, along_axis(b, bias, 1, b.rank(x)));
}

std::string_view Pool::name() const {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"max_pool", "average_pool", "padded_average_pool", "sum_pool"});
  return kNames[static_cast<size_t>(kind)];
}

Attributes Pool::attributes() const {
  return concat(window.attributes(), {{"size", size}, {"round_up", int64_t{round_up}}});
}

Value Pool::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  const DType type = common_type(b, inputs, kind == PoolKind::Max ? Domain::Number : Domain::Float);
  const Reducer reducer = kind == PoolKind::Max ? Reducer::Max : Reducer::Sum;
  const SlidingWindow sliding(b, x, window, to_exprs(size), round_up);
  const Value padded = sliding.pad(b, x, identity(reducer, type));
  const Shape shape = concat(take(b.shape(x), kLeadingAxes), sliding.output_size());
  const Value reduced = reduce_windows(b, *this, reducer, padded, shape);
  if (kind == PoolKind::Max || kind == PoolKind::Sum) return reduced;
  return b.compute(shape, [&](const Exprs& at) {
    const Expr count = count_taps(*this, drop(b.shape(x), kLeadingAxes), drop(at, kLeadingAxes));
    return b.load(reduced, at) / cast(type, count);
  });
}

Attributes MaxPoolPositions::attributes() const {
  return concat(pool.attributes(), {{"column_major", int64_t{column_major}}});
}

Value MaxPoolPositions::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  const Shape input = b.shape(x);
  const Shape image = drop(input, kLeadingAxes);
  const Shape size = to_exprs(pool.size);
  const SlidingWindow sliding(b, x, pool.window, size, pool.round_up);
  const auto place = [&](const Exprs& at, const Exprs& tap) {
    Exprs result = sliding.positions(drop(at, kLeadingAxes), tap);
    for (size_t i = 0; i < result.size(); ++i) result[i] = result[i] - pool.window.before[i];
    return result;
  };
  const Expr no_tap = cast(DType::Int64, product(size));
  const Value first_taps =
      b.reduce(Reducer::Min, b.shape(inputs[1]), size, [&](const Exprs& at, const Exprs& tap) {
        const Exprs from = place(at, tap);
        Expr inside = boolean(true);
        for (size_t i = 0; i < from.size(); ++i) inside = inside & in_range(from[i], image[i]);
        const Expr element = guarded(inside, b.load(x, concat(take(at, kLeadingAxes), from)),
                                     integer(b.dtype(x), 0));
        const Expr wins = equal(element, b.load(inputs[1], at)) | is_nan(element);
        return select(inside & wins, cast(DType::Int64, flatten(tap, size)), no_tap);
      });
  Integers order = iota(0, std::ssize(image));
  if (column_major) std::ranges::reverse(order);
  return b.compute(b.shape(inputs[1]), [&](const Exprs& at) {
    const Expr tap = b.load(first_taps, at);
    const Exprs from = place(at, unflatten(cast(DType::Index, tap), size));
    const Expr position = flatten(concat(take(at, kLeadingAxes), permute(from, order)),
                                  concat(take(input, kLeadingAxes), permute(image, order)));
    return select(tap < no_tap, cast(DType::Int64, position), integer(DType::Int64, -1));
  });
}

}  // namespace tenon::ops
