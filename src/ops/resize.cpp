#include "ops/resize.h"

#include <array>
#include <cmath>

#include "ops/checks.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

constexpr int64_t kMostUnrolledTaps = 4;
constexpr double kLargestFixedStretch = 1024;

Expr number(double value) { return real(DType::Float64, value); }
Expr widen(const Expr& x) { return cast(DType::Float64, x); }

/// The coordinate of the result's element `index` in an input of `length` elements.
Expr coordinate(const Resize& op, const Expr& length, const Expr& index) {
  const auto unscale = [&](const Expr& x) {
    const Expr quotient = x * op.denominator / op.numerator;
    // A scale is a float32, such as 0.6, so finer digits must not decide which element is nearest.
    const bool is_coarse =
        op.method.interpolation == Interpolation::Nearest && op.denominator == number(1);
    return is_coarse ? widen(cast(DType::Float32, quotient)) : quotient;
  };
  const Expr half = number(0.5);
  const Expr at = widen(index);
  Expr center = unscale(at + half) - half;
  const Expr last = widen(length - 1);
  const Expr steps = widen(max(op.size - 1, 1));
  switch (op.method.alignment) {
    case Alignment::Centers: return center;
    case Alignment::SymmetricCenters: return last * half + unscale(at - widen(op.size - 1) * half);
    case Alignment::CentersOrFirst: return select(op.size > 1, center, number(0));
    case Alignment::CentersFromOrigin:
      return select(equal(op.numerator, op.denominator), at, center + half);
    case Alignment::Origins: return unscale(at);
    case Alignment::Ends: return at * last / steps;
    default:
      return select(op.size > 1, op.start * last + at * (op.end - op.start) * last / steps,
                    (op.start + op.end) * half * last);
  }
}

Expr nearest(const Resize& op, const Expr& x) {
  switch (op.method.rounding) {
    case Rounding::HalfDown: return ceil(x - number(0.5));
    case Rounding::HalfUp: return floor(x + number(0.5));
    case Rounding::Down: return floor(x);
    case Rounding::Up: return ceil(x);
    default: return select(op.numerator < op.denominator, ceil(x), floor(x));
  }
}

/// The scale, if it is known to be an integer that gives the size exactly.
std::optional<int64_t> integer_scale(const Resize& op, const Expr& length) {
  if (op.numerator == widen(op.size) && op.denominator == widen(length)) {
    Substitution ones;
    for (const Expr& symbol : variables_in({op.size, length})) ones.emplace(symbol, 1);
    const auto factor = substitute(floor_div(op.size, max(length, 1)), ones).as_integer();
    return factor > 0 && op.size == length * *factor ? factor : std::nullopt;
  }
  const auto scale = (op.numerator / op.denominator).as_real();
  if (!scale || *scale < 1 || *scale > kLargestSize || *scale != std::floor(*scale)) return {};
  const auto factor = static_cast<int64_t>(*scale);
  return op.size == length * factor ? std::optional(factor) : std::nullopt;
}

/// If the resize only repeats each element, returns how many times.
std::optional<int64_t> count_repeats(Resize op, const Expr& length) {
  const auto factor = integer_scale(op, length);
  if (!factor || op.start != number(0) || op.end != number(1)) return {};
  if (*factor == 1) return factor;
  const Alignment alignment = op.method.alignment;
  if (op.method.interpolation != Interpolation::Nearest || alignment == Alignment::Ends ||
      alignment == Alignment::Crop) {
    return {};
  }
  // The pattern is the same for each element of the input, so try it on just one.
  op.size = *factor;
  op.numerator = widen(op.size);
  op.denominator = number(1);
  const auto is_first = [&](int64_t index) {
    return nearest(op, coordinate(op, 1, index)).as_real() == 0;
  };
  return is_first(0) && is_first(*factor - 1) ? factor : std::nullopt;
}

/// The filter taps: for each element of the result, the positions that it reads and their weights.
struct Taps {
  Expr count;
  Value positions;
  Value weights;
};

Taps find_taps(Builder& b, const Resize& op, const Expr& length, DType type) {
  const ResizeMethod& method = op.method;
  const Expr stretch = method.antialias ? max(op.denominator / op.numerator, number(1)) : number(1);
  Expr reach = radius_of(method.interpolation);
  if (const auto known = stretch.as_real(); known && *known <= kLargestFixedStretch) {
    reach = cast(DType::Index, ceil(widen(reach) * stretch));
  } else {
    // Rounding has added at most a half to the size, which bounds the stretch.
    reach = max(reach, ceil_div(2 * reach * length, max(2 * op.size - 1, 1)));
  }
  const Shape shape{op.size, 2 * reach};
  const auto position = [&](const Exprs& at) {
    return floor(coordinate(op, length, at[0])) + widen(at[1] + 1 - reach);
  };
  const Value positions = b.compute(shape, [&](const Exprs& at) {
    return cast(DType::Int64, nearest_index(position(at), length));
  });
  const Value raw = b.compute(shape, [&](const Exprs& at) {
    const Expr place = position(at);
    Expr weight =
        interpolation_weight(method.interpolation,
                             (place - coordinate(op, length, at[0])) / stretch, method.cubic_slope);
    if (!method.exclude_outside) return weight;
    return select((place >= number(0)) & (place < widen(length)), weight, number(0));
  });
  const Value totals =
      b.reduce(Reducer::Sum, {op.size}, {shape[1]},
               [&](const Exprs& at, const Exprs& tap) { return b.load(raw, concat(at, tap)); });
  const Value weights = b.compute(shape, [&](const Exprs& at) {
    const Expr total = b.load(totals, {at[0]});
    return cast(type, b.load(raw, at) / select(equal(total, number(0)), number(1), total));
  });
  return {shape[1], positions, weights};
}

Value interpolate(Builder& b, const Resize& op, Value x, const Shape& shape) {
  const DType type = common_type(b, {x}, Domain::Float);
  const Taps taps = find_taps(b, op, b.shape(x)[op.axis], type);
  // An axis that keeps its size at run time may hold channels, whose NaNs must not spread.
  const bool may_keep_size = !equal(op.numerator, op.denominator).is_false();
  const auto term = [&](Exprs at, const Exprs& tap) {
    const Exprs entry{at[op.axis], tap[0]};
    at[op.axis] = cast(DType::Index, b.load(taps.positions, entry));
    const Expr weight = b.load(taps.weights, entry);
    const Expr part = weight * b.load(x, at);
    return may_keep_size ? select(equal(weight, real(type, 0)), weight, part) : part;
  };
  const auto count = taps.count.as_integer();
  if (!count || *count > kMostUnrolledTaps)
    return b.reduce(Reducer::Sum, shape, {taps.count}, term);
  return b.compute(shape, [&](const Exprs& at) {
    Expr sum = term(at, {0});
    for (int64_t tap = 1; tap < *count; ++tap) sum = sum + term(at, {tap});
    return sum;
  });
}

Value take_nearest(Builder& b, const Resize& op, Value x, const Shape& shape) {
  const Expr length = b.shape(x)[op.axis];
  const Value positions = b.compute({op.size}, [&](const Exprs& at) {
    return cast(DType::Int64, nearest_index(nearest(op, coordinate(op, length, at[0])), length));
  });
  return b.compute(shape, [&](Exprs at) {
    at[op.axis] = cast(DType::Index, b.load(positions, {at[op.axis]}));
    return b.load(x, at);
  });
}

}  // namespace

Attributes Resize::attributes() const {
  constexpr auto kAlignments =
      std::to_array<std::string_view>({"centers", "symmetric_centers", "centers_or_first",
                                       "centers_from_origin", "origins", "ends", "crop"});
  constexpr auto kRoundings =
      std::to_array<std::string_view>({"half_down", "half_up", "down", "up", "up_if_shrinking"});
  return {{"axis", axis},
          {"size", size},
          {"scale", Exprs{numerator, denominator}},
          {"region", Exprs{start, end}},
          {"by", to_string(method.interpolation)},
          {"alignment", kAlignments[static_cast<size_t>(method.alignment)]},
          {"rounding", kRoundings[static_cast<size_t>(method.rounding)]},
          {"cubic_slope", number(method.cubic_slope)},
          {"antialias", int64_t{method.antialias}},
          {"exclude_outside", int64_t{method.exclude_outside}},
          {"fill", number(method.fill)}};
}

Value Resize::define(Builder& b, const Values& inputs) const {
  const Value x = inputs[0];
  Resize op = *this;
  for (Expr* field : {&op.size, &op.numerator, &op.denominator}) *field = b.resolve(*field);
  Shape shape = b.shape(x);
  const Expr length = std::exchange(shape[axis], op.size);
  if (const auto repeats = count_repeats(op, length)) {
    if (*repeats == 1) return x;
    return b.compute(shape, [&](Exprs at) {
      at[axis] = floor_div(at[axis], *repeats);
      return b.load(x, at);
    });
  }
  b.require((size >= 0) & ((length > 0) | equal(size, 0)),
            Message("cannot resize axis {} from {} elements to {}", axis, length, size));
  const Value result = method.interpolation == Interpolation::Nearest
                           ? take_nearest(b, op, x, shape)
                           : interpolate(b, op, x, shape);
  if (method.alignment != Alignment::Crop) return result;
  const Value is_inside = b.compute({size}, [&](const Exprs& at) {
    const Expr place = coordinate(op, length, at[0]);
    return (place >= number(0)) & (place <= widen(length - 1));
  });
  return b.compute(shape, [&](const Exprs& at) {
    return select(b.load(is_inside, {at[axis]}), b.load(result, at), real(b.dtype(x), method.fill));
  });
}

}  // namespace tenon::ops
