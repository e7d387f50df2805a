#include "ops/interpolation.h"

#include <array>

namespace tenon::ops {

std::string_view to_string(Interpolation interpolation) {
  constexpr auto kNames = std::to_array<std::string_view>({"nearest", "linear", "cubic"});
  return kNames[static_cast<size_t>(interpolation)];
}

Expr interpolation_weight(Interpolation interpolation, const Expr& distance, double slope) {
  const Expr x = abs(distance);
  const auto number = [&](double value) { return real_like(x, value); };
  if (interpolation == Interpolation::Linear) return max(number(1) - x, number(0));
  // Keys' cubic convolution kernel, factored so that it is exactly zero at distances 1 and 2.
  const Expr inner = (x - number(1)) * ((number(slope + 2) * x - number(1)) * x - number(1));
  const Expr outer = number(slope) * (x - number(1)) * (x - number(2)) * (x - number(2));
  return select(x >= number(2), number(0), select(x <= number(1), inner, outer));
}

Expr nearest_index(const Expr& number, const Expr& length) {
  // The clamp is on an int64, since the simplifier assumes that an `Index` never overflows.
  return cast(DType::Index, clamp(cast(DType::Int64, number), integer(DType::Int64, 0),
                                  cast(DType::Int64, length - 1)));
}

}  // namespace tenon::ops
