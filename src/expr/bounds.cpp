#include "expr/bounds.h"

#include <algorithm>
#include <bit>

#include "expr/scalar.h"

namespace tenon {
namespace {

using Wide = __int128;

bool unbounded(int64_t end) { return end == Interval::kLowest || end == Interval::kHighest; }

/// A lower end never saturates upward to "unbounded", nor an upper end downward.
Interval saturate(Wide low, Wide high) {
  return {static_cast<int64_t>(std::clamp<Wide>(low, Interval::kLowest, Interval::kHighest - 1)),
          static_cast<int64_t>(std::clamp<Wide>(high, Interval::kLowest + 1, Interval::kHighest))};
}

Interval quotient_bounds(Interval dividend, Interval divisor) {
  if (divisor.low < 0) return {};
  const int64_t least = std::max<int64_t>(divisor.low, 1);
  const int64_t most = std::max<int64_t>(divisor.high, 1);
  Interval result;
  if (!unbounded(dividend.low)) {
    result.low = scalar::floor_div(dividend.low, dividend.low < 0 ? least : most);
  }
  if (!unbounded(dividend.high)) {
    result.high = scalar::floor_div(dividend.high, dividend.high < 0 ? most : least);
  }
  return result;
}

Interval remainder_bounds(Interval dividend, Interval divisor) {
  if (divisor.low < 0) return {};
  const int64_t high =
      unbounded(divisor.high) ? divisor.high : std::max<int64_t>(divisor.high, 1) - 1;
  return {0, dividend.low >= 0 ? std::min(high, dividend.high) : high};
}

Interval range_of(DType type) {
  if (is_float(type) || info(type).bits == 64) return {};
  const scalar::IntegerType range(type);
  return {range.lowest(), range.highest()};
}

}  // namespace

Interval operator+(Interval a, Interval b) {
  Interval sum = saturate(Wide{a.low} + b.low, Wide{a.high} + b.high);
  if (a.low == Interval::kLowest || b.low == Interval::kLowest) sum.low = Interval::kLowest;
  if (a.high == Interval::kHighest || b.high == Interval::kHighest) sum.high = Interval::kHighest;
  return sum;
}

Interval operator*(Interval a, Interval b) {
  const auto corner = [](int64_t x, int64_t y) {
    return Wide{x} * y * (unbounded(x) != unbounded(y) && (x == -1 || y == -1) ? 2 : 1);
  };
  const auto [low, high] = std::minmax(
      {corner(a.low, b.low), corner(a.low, b.high), corner(a.high, b.low), corner(a.high, b.high)});
  return saturate(low, high);
}

Interval bounds_of(Kind kind, const Exprs& operands) {
  if (kind == Kind::Cast) return range_of(operands[0].type());
  if (kind == Kind::Load || operands.size() < 2) return {};
  const Interval a = operands[operands.size() - 2].bounds();
  const Interval b = operands.back().bounds();
  switch (kind) {
    case Kind::Add: return a + b;
    case Kind::Mul: return a * b;
    case Kind::FloorDiv: return quotient_bounds(a, b);
    case Kind::FloorMod: return remainder_bounds(a, b);
    case Kind::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Kind::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Kind::Xor:
      if (a.low < 0 || b.low < 0) return {};
      return {0,
              static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(a.high | b.high) + 1) - 1)};
    case Kind::Select:
    case Kind::Guarded: return {std::min(a.low, b.low), std::max(a.high, b.high)};
    default: return {};
  }
}

}  // namespace tenon
