// Magnitudes are compared as integers, which keeps their order and puts NaN last.

#include "schedule/cpu/winograd_outliers.h"

#include "expr/narrow.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;

constexpr DType kFloat = DType::Float32;
constexpr DType kBits = DType::Int32;

/// The most by which a tile's largest input may exceed the largest in each of its windows.
/// `docs/onnx.md` has the bound on the error that follows.
constexpr double kLargestRatio = 32;
/// The same for transformed values that are rounded to 16 bits.
constexpr double kLargestRoundedRatio = 8;
/// Beyond this, a transform might overflow where the direct sum does not.
constexpr double kLargestInput = 0x1p64;

}  // namespace

WinogradOutliers::WinogradOutliers(ScheduleBuilder& builder, const WinogradPlan& plan,
                                   int panel_width, int padding)
    : builder_(builder), plan_(plan), panel_width_(panel_width), padding_(padding) {}

int WinogradOutliers::pack_weights() {
  const Expr& weight = plan_.contraction.rhs.view;
  const std::optional<DType>& precision = builder_.numerics.precision;
  return pack_panels(builder_, {}, {y_.tap, x_.tap, plan_.channel}, plan_.contraction.column,
                     panel_width_, precision ? lower_precision(*precision, weight) : weight);
}

/// Judges each tap by an evenly spaced sample of its weights. Mistaking a tap for masked is safe:
/// it makes the windows smaller, so more tiles take the direct sum.
int WinogradOutliers::pack_tap_masks() {
  constexpr int64_t kMostSamples = 1024;
  const Exprs axes{plan_.contraction.column, plan_.channel};
  const int64_t count = product(extents_of(axes)).bounds().low;
  const int64_t step = (count / kMostSamples) | 1;
  const Expr sample = axis("sample", count / step);
  const Expr weight =
      substitute(plan_.contraction.rhs.view, axes, unflatten(sample * step, extents_of(axes)));
  return builder_.pack({{y_.tap, x_.tap},
                        select(equal(cast(kFloat, weight), 0), integer(kBits, 0), -1),
                        {sample},
                        Reducer::Min});
}

void WinogradOutliers::inspect(const Expr& tile, const Substitution& corner) {
  const Expr& channels = plan_.channel.extent();
  const int magnitudes = b_.add_buffer("magnitudes", kBits, product(span_), Space::Stack);
  b_.loop("group", plan_.groups, [&](const Expr& group) {
    b_.loops(make_axes("pixel", span_), [&](const Exprs& steps) {
      const int pixel = view_pixel(b_, plan_, corner, steps, padding_);
      b_.store(magnitudes, flatten(steps, span_),
               reduce_range(builder_, Reducer::Max, channels, [&](const Expr& channel) {
                 return bitcast(kBits,
                                abs(cast(kFloat, b_.load(pixel, group * channels + channel))));
               }));
    });
    const Expr largest =
        reduce_range(builder_, Reducer::Max, product(span_),
                     [&](const Expr& pixel) { return b_.load(magnitudes, pixel); });
    const Expr smallest = bitcast(kFloat, smallest_window(corner, magnitudes));
    const double ratio = plan_.is_rounded() ? kLargestRoundedRatio : kLargestRatio;
    const Expr limit = min(smallest * real(kFloat, ratio), real(kFloat, kLargestInput));
    b_.store(is_direct_, tile * plan_.groups + group, !(bitcast(kFloat, largest) <= limit));
  });
}

/// The least, over the tile's outputs, of the largest magnitude in the output's window.
Expr WinogradOutliers::smallest_window(const Substitution& corner, int magnitudes) {
  const int across = x_.outputs();
  const Exprs taps{y_.tap, x_.tap};
  const Expr none = identity(Reducer::Min, kBits);
  const int least = b_.add_buffer("least", kBits, across, Space::Stack);
  const int window = b_.add_buffer("window", kBits, across, Space::Stack);
  const auto for_each_output = [&](const loop::Builder::CountedBody& body) {
    b_.lanes(across, across, body);
  };
  for_each_output([&](const Expr& x) { b_.store(least, x, none); });
  b_.loop("line", b_.let("lines", y_.outputs_from(corner.at(y_.position))), [&](const Expr& y) {
    for_each_output([&](const Expr& x) { b_.store(window, x, integer(kBits, 0)); });
    b_.loop("tap", y_.tap.extent(), [&](const Expr& down) {
      for_each_output([&](const Expr& x) {
        Expr largest = b_.load(window, x);
        for (int64_t tap = 0; tap < x_.tap.extent().bounds().low; ++tap) {
          largest = max(largest, b_.load(magnitudes, flatten({y + down, x + tap}, span_)) &
                                     b_.load(tap_masks_, flatten({down, tap}, extents_of(taps))));
        }
        b_.store(window, x, largest);
      });
    });
    for_each_output(
        [&](const Expr& x) { b_.store(least, x, min(b_.load(least, x), b_.load(window, x))); });
  });
  const Expr outputs = b_.let("outputs", x_.outputs_from(corner.at(x_.position)));
  Expr result = none;
  for (int x = 0; x < across; ++x)
    result = min(result, select(x < outputs, b_.load(least, x), none));
  return b_.let("smallest", result);
}

void WinogradOutliers::replace_results(const Expr& tile, const Substitution& corner,
                                       const Expr& first_column, int results) {
  const Expr& columns = plan_.contraction.column.extent();
  b_.loop("panel", plan_.block_columns / panel_width_, [&](const Expr& panel) {
    const Expr first = first_column + panel * panel_width_;
    const Expr is_direct = b_.load(is_direct_, tile * plan_.groups + plan_.group_of(first));
    b_.when(is_direct & (first < columns), [&] {
      b_.loop("line", y_.outputs(), [&](const Expr& line) {
        sum_line(corner, line, first, [&](int output, const Expr& column, const Expr& sum) {
          const Expr row = line * x_.outputs() + output;
          b_.store(results, row * plan_.block_columns + panel * panel_width_ + column, sum);
        });
      });
    });
  });
}

/// Computes the direct sums for one line of a tile's outputs, and one panel.
void WinogradOutliers::sum_line(const Substitution& corner, const Expr& line,
                                const Expr& first_column,
                                const std::function<void(int, const Expr&, const Expr&)>& write) {
  const int width = builder_.width_for(kFloat);
  const int across = x_.outputs();
  const Exprs k_axes{y_.tap, x_.tap, plan_.channel};
  const Expr first_channel =
      b_.let("channels", plan_.group_of(first_column) * plan_.channel.extent());
  const Expr panel = b_.let_below("panel", floor_div(first_column, panel_width_),
                                  ceil_div(plan_.contraction.column.extent(), panel_width_));
  const int sums = b_.add_buffer("sums", kFloat, across * panel_width_, Space::Stack);
  const auto for_each_sum = [&](const std::function<void(int, const Expr&, const Expr&)>& body) {
    b_.lanes(width, width, [&](const Expr& lane) {
      for (int output = 0; output < across; ++output) {
        for (int start = 0; start < panel_width_; start += width)
          body(output, start + lane, output * panel_width_ + start + lane);
      }
    });
  };
  for_each_sum([&](int, const Expr&, const Expr& slot) { b_.store(sums, slot, real(kFloat, 0)); });
  b_.loops(take(k_axes, 2), [&](const Exprs& tap) {
    const auto pixels = map(iota(0, across), [&](int64_t output) {
      return view_pixel(b_, plan_, corner, {line + tap[0], output + tap[1]}, padding_);
    });
    b_.loop("channel", k_axes[2].extent(), [&](const Expr& channel) {
      const Expr step =
          panel * product(extents_of(k_axes)) + flatten(concat(tap, {channel}), extents_of(k_axes));
      for_each_sum([&](int output, const Expr& column, const Expr& slot) {
        b_.store(sums, slot,
                 mul_add(cast(kFloat, b_.load(pixels[output], first_channel + channel)),
                         cast(kFloat, b_.load(weights_, step * panel_width_ + column)),
                         b_.load(sums, slot)));
      });
    });
  });
  for_each_sum([&](int output, const Expr& column, const Expr& slot) {
    write(output, column, b_.load(sums, slot));
  });
}

}  // namespace tenon::cpu
