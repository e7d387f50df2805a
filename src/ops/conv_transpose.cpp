// Transposed convolution by polyphase decomposition, which inserts no zeros. Along an axis, taps
// that are `period` apart reach the same elements of the result. They form a phase, which is an
// ordinary convolution of the input. Phases with equally many taps share one contraction, as extra
// output channels, and a view interleaves their outputs.

#include "ops/conv_transpose.h"

#include "ops/checks.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

/// This limit keeps products of strides and dilations far from overflow.
constexpr int64_t kLargestStep = int64_t{1} << 20;
/// The axes are limited because n of them may need 2^n contractions.
constexpr size_t kMostAxes = 6;

/// Consecutive phases of one axis with equally many taps, and the range of their outputs in use.
struct Phases {
  Expr first;
  Expr count;
  Expr taps;
  Expr first_output;
  Expr outputs;
};

/// One spatial axis. Output `j` of phase `p` is element `j * stride + p * dilation` of the
/// uncropped result.
struct Axis {
  int64_t stride;
  int64_t dilation;
  Expr before;

  int64_t common() const { return std::gcd(stride, dilation); }
  int64_t period() const { return stride / common(); }
  /// The distance between the input elements that a phase's taps read.
  int64_t spacing() const { return dilation / common(); }

  Expr is_reached(const Expr& index) const { return equal(floor_mod(index + before, common()), 0); }

  Expr phase_at(const Expr& index) const {
    int64_t inverse = 1;
    while ((inverse * spacing() - 1) % period() != 0) ++inverse;
    return floor_mod(floor_div(index + before, common()) * inverse, period());
  }

  Expr output_at(const Expr& index) const {
    if (dilation == 1) return floor_div(index + before, stride);
    return floor_div(index + before - phase_at(index) * dilation, stride);
  }

  std::vector<Phases> split(const Expr& length, const Expr& window, const Expr& size) const {
    std::vector<Phases> result;
    const auto add = [&](const Expr& first, const Expr& count, const Expr& taps) {
      if (count == 0 || taps == 0) return;
      const Expr begin = max(ceil_div(before - (first + count - 1) * dilation, stride), 0);
      const Expr end =
          min(ceil_div(before + size - first * dilation, stride), length + (taps - 1) * spacing());
      result.push_back({first, count, taps, begin, max(end - begin, 0)});
    };
    const Expr longer = floor_mod(window, period());
    add(0, longer, floor_div(window, period()) + 1);
    add(longer, period() - longer, floor_div(window, period()));
    return result;
  }
};

/// Convolves with one `Phases` for each axis, giving `[N, groups, phases * M / groups,
/// outputs...]`.
Value convolve(Builder& b, const Values& inputs, int64_t groups, const std::vector<Axis>& axes,
               const std::vector<Phases>& phases) {
  const Shape input = b.shape(inputs[0]);
  const Expr depth = floor_div(input[1], groups);
  const Shape columns = concat(map(phases, &Phases::count), {b.shape(inputs[1])[1]});
  const Shape taps = map(phases, &Phases::taps);
  const auto reach = [&](size_t i) { return max(taps[i] - 1, 0) * axes[i].spacing(); };

  Shape extended = take(input, 2);
  for (size_t i = 0; i < axes.size(); ++i) extended.push_back(phases[i].outputs + reach(i));
  const Value padded = b.compute(extended, [&](Exprs at) {
    Expr inside = boolean(true);
    for (size_t i = 0; i < axes.size(); ++i) {
      at[i + 2] = at[i + 2] + phases[i].first_output - reach(i);
      inside = inside & in_range(at[i + 2], input[i + 2]);
    }
    return guarded(inside, b.load(inputs[0], at), real(b.dtype(inputs[0]), 0));
  });
  const Value filter =
      b.compute(concat({groups, product(columns), depth}, taps), [&](const Exprs& at) {
        const Exprs column = unflatten(at[1], columns);
        Exprs from{at[0] * depth + at[2], column.back()};
        for (size_t i = 0; i < axes.size(); ++i) {
          from.push_back(phases[i].first + column[i] +
                         (taps[i] - 1 - at[i + 3]) * axes[i].period());
        }
        return b.load(inputs[1], from);
      });
  return b.reduce(Reducer::Sum,
                  concat({input[0], groups, product(columns)}, map(phases, &Phases::outputs)),
                  concat({depth}, taps), [&](const Exprs& at, const Exprs& over) {
                    Exprs from{at[0], at[1] * depth + over[0]};
                    for (size_t i = 0; i < axes.size(); ++i) {
                      from.push_back(at[i + 3] + over[i + 1] * axes[i].spacing());
                    }
                    return b.load(padded, from) * b.load(filter, concat({at[1], at[2]}, over));
                  });
}

void check(Builder& b, const ConvTranspose& op, const Values& inputs) {
  const Shape input = b.shape(inputs[0]);
  const Shape filter = b.shape(inputs[1]);
  if (input.size() != op.size.size() + 2 || filter.size() != input.size()) {
    model_error("the weights {} do not fit the input {}", b.type(inputs[1]), b.type(inputs[0]));
  }
  if (op.size.size() > kMostAxes) unsupported("it has more than {} spatial axes", kMostAxes);
  for (const int64_t step : concat(op.strides, op.dilations)) {
    if (step < 1) model_error("strides and dilations must be positive");
    if (step > kLargestStep) unsupported("a stride or dilation is over {}", kLargestStep);
  }
  if (op.groups < 1) model_error("the number of groups is {}", op.groups);
  b.require(
      equal(filter[0], input[1]),
      Message("the weights take {} input channels, but the input has {}", filter[0], input[1]));
  b.require(equal(floor_mod(input[1], op.groups), 0),
            Message("{} input channels do not divide into {} groups", input[1], op.groups));
}

}  // namespace

Value ConvTranspose::define(Builder& b, const Values& inputs) const {
  const DType type = common_type(b, inputs, Domain::Float);
  check(b, *this, inputs);
  const Shape input = b.shape(inputs[0]);
  const Shape filter = b.shape(inputs[1]);
  std::vector<Axis> axes;
  std::vector<std::vector<Phases>> parts{{}};
  for (size_t i = 0; i < size.size(); ++i) {
    axes.push_back({strides[i], dilations[i], before[i]});
    std::vector<std::vector<Phases>> longer;
    for (const Phases& phases : axes[i].split(input[i + 2], filter[i + 2], size[i])) {
      for (const auto& part : parts) longer.push_back(concat(part, {phases}));
    }
    parts = std::move(longer);
  }
  const Values sums =
      map(parts, [&](const auto& part) { return convolve(b, inputs, groups, axes, part); });

  return b.compute(concat({input[0], filter[1] * groups}, size), [&](const Exprs& at) {
    const Exprs channel = unflatten(at[1], {groups, filter[1]});
    Expr result = real(type, 0);
    for (size_t part = 0; part < parts.size(); ++part) {
      Expr inside = boolean(true);
      Expr phase = 0;
      Exprs outputs;
      for (size_t i = 0; i < axes.size(); ++i) {
        const Phases& phases = parts[part][i];
        const Expr own = axes[i].phase_at(at[i + 2]) - phases.first;
        phase = phase * phases.count + own;
        outputs.push_back(axes[i].output_at(at[i + 2]) - phases.first_output);
        inside = inside & axes[i].is_reached(at[i + 2]) & in_range(own, phases.count) &
                 in_range(outputs[i], phases.outputs);
      }
      const Exprs from = concat({at[0], channel[0], phase * filter[1] + channel[1]}, outputs);
      result = guarded(inside, b.load(sums[part], from), result);
    }
    return result;
  });
}

}  // namespace tenon::ops
