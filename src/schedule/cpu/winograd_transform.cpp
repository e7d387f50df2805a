#include "schedule/cpu/winograd_transform.h"

#include <cmath>
#include <numbers>

#include "expr/arithmetic.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Reals = std::vector<double>;

/// For six points, sqrt(2) and its inverse give under half the error of the usual 1 and 2.
Reals positive_points(int points) {
  if (points == 4) return {1};
  if (points == 6) return {std::numbers::sqrt2, 1 / std::numbers::sqrt2};
  return points == 8 ? Reals{1, 2, 0.5} : Reals{};
}

/// The sum of `weights[i] * values[i]`, for every `step`th `i` from `first`. Undefined for no
/// terms.
Expr weighted_sum(const Reals& weights, const Exprs& values, size_t first = 0, size_t step = 1) {
  constexpr double kRounding = 1e-9;
  Integers order;
  for (size_t i = first; i < weights.size(); i += step) {
    if (std::abs(weights[i]) > kRounding) order.push_back(static_cast<int64_t>(i));
  }
  // Starting from a weight of 1 saves a multiplication.
  std::ranges::sort(order, {},
                    [&](int64_t i) { return std::pair(std::abs(weights[i] - 1) > kRounding, i); });
  Expr sum;
  for (const int64_t i : order) {
    const Expr weight = real(values[i].type(), weights[i]);
    if (!sum.defined()) {
      sum = weight * values[i];
    } else if (std::abs(std::abs(weights[i]) - 1) < kRounding) {
      sum = weights[i] > 0 ? sum + values[i] : sum - values[i];
    } else {
      sum = mul_add(weight, values[i], sum);
    }
  }
  return sum;
}

}  // namespace

WinogradTransform::WinogradTransform(int outputs, int taps)
    : outputs_(outputs), taps_(taps), finite_{0} {
  for (const double point : positive_points(points()))
    finite_.insert(finite_.end(), {point, -point});
}

Reals WinogradTransform::polynomial_without(int point) const {
  Reals result{1};
  for (int other = 0; other < std::ssize(finite_); ++other) {
    if (other == point) continue;
    result.insert(result.begin(), 0);
    for (size_t i = 0; i + 1 < result.size(); ++i) result[i] -= finite_[other] * result[i + 1];
  }
  return result;
}

Exprs WinogradTransform::transform_inputs(const Exprs& inputs) const {
  if (points() == 1) return inputs;
  Exprs result{weighted_sum(polynomial_without(0), inputs)};
  for (int point = 1; point < std::ssize(finite_); point += 2) {
    // The opposite point's polynomial differs only in the sign of its odd terms.
    const Reals weights = polynomial_without(point);
    const Expr even = weighted_sum(weights, inputs, 0, 2);
    const Expr odd =
        weighted_sum(map(weights, [&](double x) { return x / finite_[point]; }), inputs, 1, 2);
    for (const double scale : {finite_[point], -finite_[point]})
      result.push_back(weighted_sum({1, scale}, {even, odd}));
  }
  result.push_back(weighted_sum(polynomial_without(-1), inputs));
  return result;
}

double WinogradTransform::tap_weight(int point, int tap) const {
  if (point == points() - 1) return tap == taps_ - 1 ? 1 : 0;
  double weight = std::pow(finite_[point], tap);
  for (const double other : finite_) weight /= other == finite_[point] ? 1 : finite_[point] - other;
  return weight;
}

Exprs WinogradTransform::transform_products(const Exprs& products) const {
  if (points() == 1) return products;
  return map(iota(0, outputs_), [&](int64_t output) {
    Reals weights{output == 0 ? 1.0 : 0, output == outputs_ - 1 ? 1.0 : 0};
    Exprs values{products.front(), products.back()};
    for (size_t point = 1; point < finite_.size(); point += 2) {
      weights.push_back(std::pow(finite_[point], output));
      values.push_back(
          binary(output % 2 == 0 ? Kind::Add : Kind::Sub, products[point], products[point + 1]));
    }
    return weighted_sum(weights, values);
  });
}

}  // namespace tenon::cpu
