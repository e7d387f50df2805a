// The error of a row's results is `e' C e`, for the weights' errors `e` and the covariance `C` of
// the channels. With `C = L L'`, that is a sum of squares, of which the one for weight j involves
// only the weights from j on. So the weights are rounded from the last to the first, and each aims
// to cancel what the later ones have left in its square. This is Babai's nearest plane algorithm,
// known for weights as GPTQ (Frantar et al., 2022).

#include "passes/quantizer/rounding.h"

#include <cmath>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "interpreter/evaluate.h"
#include "passes/editor.h"
#include "support/parallel.h"
#include "support/ranges.h"

namespace tenon::quantizer {
namespace {

/// The values of `index` at each point of `axes`, with `others` at 0.
Integers indices_over(const Exprs& axes, const Exprs& others, const Expr& index) {
  const Tensor values = evaluate(
      {axes, cast(DType::Int64, substitute(index, others, Exprs(others.size(), 0)))}, nullptr);
  const auto* first = reinterpret_cast<const int64_t*>(values.bytes().data());
  return {first, first + values.size()};
}

/// For one block of channels, row i has the share of weight i's error that each earlier one takes.
using Feedback = std::vector<float>;

/// Factorises the covariance of the channels from `first`, as the layer sees them.
Feedback feedback_for(const Statistics& statistics, const std::vector<float>& gains,
                      int64_t first) {
  // Neighbouring rows are much alike, so few samples overstate how channels go together. A larger
  // diagonal trusts that less.
  constexpr double kLeastDamping = 0.02;
  constexpr double kRowsForEachChannel = 2;
  const int64_t size = statistics.block_size();
  const auto covariance = [&](int64_t i, int64_t j) {
    return statistics.covariance(first + i, first + j) / gains[first + i] / gains[first + j];
  };
  double mean = 0;
  for (int64_t i = 0; i < size; ++i) mean += covariance(i, i) / static_cast<double>(size);
  const double damping = kLeastDamping + (kRowsForEachChannel * static_cast<double>(size) /
                                          static_cast<double>(statistics.rows()));
  std::vector<double> lower(size * size);
  Feedback feedback(size * size);
  for (int64_t i = 0; i < size; ++i) {
    double* row = &lower[i * size];
    for (int64_t j = 0; j <= i; ++j) {
      const double own = covariance(i, j) + (i == j ? damping * (covariance(i, i) + mean) / 2 : 0);
      const double rest = own - std::inner_product(row, row + j, &lower[j * size], 0.0);
      // Channels that never vary, or whose squares overflow, get no feedback.
      if (!std::isfinite(rest) || (i == j && rest <= 0)) return Feedback(size * size);
      row[j] = i == j ? std::sqrt(rest) : rest / lower[(j * size) + j];
      if (j < i) feedback[(i * size) + j] = static_cast<float>(row[j] / lower[(j * size) + j]);
    }
  }
  return feedback;
}

/// Whether each stretch of a block's size in a row multiplies exactly one block of channels.
bool follows_blocks(const WeightMatrix& weights, int64_t size) {
  if (size == 0 || weights.k() % size != 0) return false;
  for (int64_t row = 0; row < weights.rows(); ++row) {
    if (weights.channel(row, 0) % size != 0) return false;
  }
  for (int64_t k = 0; k < weights.k(); ++k) {
    const int64_t first = weights.channel(0, k - (k % size));
    if (first % size != 0 || weights.channel(0, k) != first + (k % size)) return false;
  }
  return true;
}

}  // namespace

WeightMatrix::WeightMatrix(const Layer& layer, const Uses& uses, bool has_channels)
    : values_(evaluate({concat(layer.columns, layer.k), layer.weights},
                       [&](int id) -> const Tensor& { return *uses.constant({id}); })),
      channel_of_row_(indices_over(layer.columns, layer.k, has_channels ? layer.channel() : 0)),
      channel_of_k_(indices_over(layer.k, layer.columns, has_channels ? layer.channel() : 0)) {}

std::span<const float> WeightMatrix::row(int64_t number) const {
  return floats_of(values_).subspan(number * k(), k());
}

bool WeightMatrix::is_finite() const {
  return std::ranges::all_of(floats_of(values_), [](float one) { return std::isfinite(one); });
}

RoundedWeights round_weights(const WeightMatrix& weights, const std::vector<float>& gains,
                             int limit, int64_t group, const Statistics* statistics) {
  // Adding and then subtracting this rounds a float to an integer.
  constexpr float kShifter = 3 << 22;
  const int64_t k = weights.k();
  const int64_t size = statistics != nullptr ? statistics->block_size() : 0;
  std::vector<Feedback> feedbacks(follows_blocks(weights, size) ? gains.size() / size : 0);
  parallel_for(std::ssize(feedbacks), [&](int64_t block) {
    feedbacks[block] = feedback_for(*statistics, gains, block * size);
  });

  RoundedWeights result{std::vector<int8_t>(weights.rows() * k),
                        std::vector<float>(weights.rows() * k / group),
                        std::vector<float>(weights.rows())};
  const auto most = static_cast<float>(limit);
  parallel_for(weights.rows(), [&](int64_t row) {
    const std::span<const float> given = weights.row(row);
    std::vector<float> exact(k);
    for (int64_t i = 0; i < k; ++i) exact[i] = given[i] * gains[weights.channel(row, i)];
    std::vector<float> aims = exact;
    double correction = 0;
    float scale = 1;
    for (int64_t i = k, first = k; i-- > 0;) {
      if (i < first) {
        first -= group;
        float largest = 0;
        for (int64_t j = first; j <= i; ++j) largest = std::max(largest, std::abs(exact[j]));
        scale = std::isnormal(largest / most) ? largest / most : 1;
        result.scales[((row * k) + first) / group] = scale;
      }
      const float code = std::clamp(aims[i] / scale, -most, most) + kShifter - kShifter;
      result.codes[(row * k) + i] = static_cast<int8_t>(code);
      if (statistics == nullptr) continue;
      const float error = exact[i] - (code * scale);
      const int64_t channel = weights.channel(row, i);
      correction += error * statistics->mean(channel) / gains[channel];
      if (feedbacks.empty()) continue;
      const int64_t earlier = channel % size;
      const float* shares = &feedbacks[channel / size][earlier * size];
      float* block = &aims[i - earlier];
      for (int64_t j = 0; j < earlier; ++j) block[j] += shares[j] * error;
    }
    result.corrections[row] = static_cast<float>(correction);
  });
  return result;
}

}  // namespace tenon::quantizer
