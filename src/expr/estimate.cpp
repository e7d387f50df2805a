#include "expr/estimate.h"

#include <algorithm>
#include <cmath>

#include "expr/walk.h"
#include "support/ranges.h"

namespace tenon {

int64_t estimate_size(const Expr& size) {
  constexpr double kLargestPlanned = 1 << 30;
  // In doubles, so that a product of many symbols cannot overflow.
  std::unordered_map<Expr, double> guesses;
  for (const Expr& part : subexpressions({size})) {
    const auto x = map(part.operands(), [&](const Expr& operand) { return guesses.at(operand); });
    double& guess = guesses[part];
    switch (part.kind()) {
      case Kind::Constant: guess = static_cast<double>(part.as_integer().value_or(1)); break;
      case Kind::Add: guess = x[0] + x[1]; break;
      case Kind::Mul: guess = x[0] * x[1]; break;
      case Kind::FloorDiv: guess = std::floor(x[0] / std::max(x[1], 1.0)); break;
      case Kind::FloorMod: guess = 0; break;
      case Kind::Min: guess = std::min(x[0], x[1]); break;
      case Kind::Max: guess = std::max(x[0], x[1]); break;
      case Kind::Select: guess = std::max(x[1], x[2]); break;
      case Kind::Variable: guess = static_cast<double>(typical_value(part)); break;
      default: guess = kTypicalSize;
    }
  }
  return static_cast<int64_t>(std::clamp(guesses.at(size), 1.0, kLargestPlanned));
}

}  // namespace tenon
