#include "ops/sample.h"

#include <array>

#include "ops/checks.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

constexpr double kCubicSlope = -0.75;
constexpr int64_t kMostUnrolledTaps = 16;

/// Maps the integer-valued coordinate `place` to an int64 index within the axis, by `boundary`.
Expr element_at(Boundary boundary, const Expr& place, const Expr& length) {
  Expr folded = place;
  if (boundary == Boundary::Reflect || boundary == Boundary::Mirror) {
    const bool repeats_end = boundary == Boundary::Mirror;
    const Expr period = cast(place.type(), repeats_end ? 2 * length : max(2 * length - 2, 1));
    const Expr phase = place - floor(place / period) * period;
    folded = min(phase, period - phase - real_like(place, repeats_end ? 1 : 0));
  }
  return cast(DType::Int64, nearest_index(folded, length));
}

/// The elements that one axis reads and their weights, each `[taps, N, points...]`.
struct Taps {
  Value positions;
  Value weights;
};

Taps find_taps(Builder& b, const Sample& op, Value coordinates, const Expr& length, int64_t count) {
  const DType type = b.dtype(coordinates);
  const bool is_nearest = op.interpolation == Interpolation::Nearest;
  const auto point = [&](const Exprs& at) {
    const Expr x = b.load(coordinates, drop(at, 1));
    // Edge padding is constant further out, and an infinite coordinate would give NaN weights.
    return op.boundary == Boundary::Edge ? clamp(x, real(type, -1), cast(type, length)) : x;
  };
  const auto place = [&](const Exprs& at) {
    return is_nearest ? unary(Kind::Round, point(at))
                      : floor(point(at)) + cast(type, at[0] + 1 - (count / 2));
  };
  const auto weight = [&](const Exprs& at) {
    Expr own = is_nearest
                   ? real(type, 1)
                   : interpolation_weight(op.interpolation, place(at) - point(at), kCubicSlope);
    if (op.boundary != Boundary::Zeros) return own;
    return select((place(at) >= real(type, 0)) & (place(at) < cast(type, length)), own,
                  real(type, 0));
  };
  const Shape shape = concat({count}, b.shape(coordinates));
  return {
      b.compute(shape, [&](const Exprs& at) { return element_at(op.boundary, place(at), length); }),
      b.compute(shape, weight)};
}

}  // namespace

Attributes Sample::attributes() const {
  constexpr auto kNames = std::to_array<std::string_view>({"zeros", "edge", "reflect", "mirror"});
  return {{"by", to_string(interpolation)}, {"boundary", kNames[static_cast<size_t>(boundary)]}};
}

Value Sample::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  const bool is_nearest = interpolation == Interpolation::Nearest;
  const DType type = common_type(b, {x}, is_nearest ? Domain::Any : Domain::Float);
  common_type(b, drop(inputs, 1), Domain::Float);
  const Shape input = b.shape(x);
  const Shape points = b.shape(inputs[1]);
  const Shape shape = concat(take(input, 2), drop(points, 1));
  b.require(equal(input[0], points[0]) & ((product(input) > 0) | equal(product(shape), 0)),
            Message("cannot sample shape {} at points of shape {}", input, points));

  const int64_t count = is_nearest ? 1 : 2 * radius_of(interpolation);
  const std::vector<Taps> axes = map(iota(1, std::ssize(inputs)), [&](int64_t i) {
    return find_taps(b, *this, inputs[i], input[i + 1], count);
  });
  const auto term = [&](const Exprs& at, const Exprs& tap) {
    Exprs from = take(at, 2);
    Expr weight = real(b.dtype(inputs[1]), 1);
    for (size_t i = 0; i < axes.size(); ++i) {
      const Exprs entry = concat({tap[i], at[0]}, drop(at, 2));
      from.push_back(cast(DType::Index, b.load(axes[i].positions, entry)));
      weight = weight * b.load(axes[i].weights, entry);
    }
    const Expr part = is_nearest ? b.load(x, from) : cast(type, weight) * b.load(x, from);
    return select(equal(weight, real_like(weight, 0)), integer(type, 0), part);
  };
  const Shape taps(axes.size(), count);
  const int64_t total = element_count(Integers(axes.size(), count));
  if (total > kMostUnrolledTaps) return b.reduce(Reducer::Sum, shape, taps, term);
  return b.compute(shape, [&](const Exprs& at) {
    Expr sum = term(at, unflatten(0, taps));
    for (int64_t tap = 1; tap < total; ++tap) sum = sum + term(at, unflatten(tap, taps));
    return sum;
  });
}

}  // namespace tenon::ops
