#pragma once

#include "passes/quantizer/layers.h"
#include "passes/quantizer/statistics.h"

namespace tenon::quantizer {

/// A layer's weights as a matrix with a row for each of its columns, over its axes `k`.
class WeightMatrix {
 public:
  /// Without `has_channels`, the whole input counts as one channel.
  WeightMatrix(const Layer& layer, const Uses& uses, bool has_channels);

  int64_t rows() const { return std::ssize(channel_of_row_); }
  int64_t k() const { return std::ssize(channel_of_k_); }
  std::span<const float> row(int64_t number) const;
  /// The channel of the input that a weight multiplies.
  int64_t channel(int64_t row, int64_t k) const { return channel_of_row_[row] + channel_of_k_[k]; }
  bool is_finite() const;

 private:
  Tensor values_;
  Integers channel_of_row_;
  Integers channel_of_k_;
};

/// Row-major codes, a scale for each group of them, and for each row a correction to add to its
/// results.
struct RoundedWeights {
  std::vector<int8_t> codes;
  std::vector<float> scales;
  std::vector<float> corrections;
};

/// Rounds the weights, times the `gains` of their channels, to codes within `limit` of 0. Each
/// `group` of neighbours in a row shares a scale. With `statistics` of the input, it looks at the
/// layer's results: weights make up for one another's errors, and the corrections for the mean
/// error that is left.
RoundedWeights round_weights(const WeightMatrix& weights, const std::vector<float>& gains,
                             int limit, int64_t group, const Statistics* statistics);

}  // namespace tenon::quantizer
