#pragma once

// Calibration. `observe` makes a model give the inputs of its layers, the caller runs that model on
// samples, and `Calibration` sums up what it gives. No sample is kept.

#include <map>
#include <span>

#include "graph/graph.h"

namespace tenon::quantizer {

/// What is known of the values of one tensor, for each of its channels.
class Statistics {
 public:
  struct Channel {
    /// The range includes 0.
    float low = 0;
    float high = 0;
    double sum = 0;
    double squares = 0;
  };

  /// Takes rows of `channels` finite values.
  void add_rows(std::span<const float> values, int64_t channels);
  /// Takes the sums of products of those rows' channels, as `[blocks, size, size]`.
  void add_products(std::span<const float> products, int64_t size);

  const std::vector<Channel>& channels() const { return channels_; }
  int64_t rows() const { return rows_; }
  double mean(int64_t channel) const { return channels_[channel].sum / weight(); }
  double variance(int64_t channel) const {
    return std::max((channels_[channel].squares / weight()) - (mean(channel) * mean(channel)), 0.0);
  }
  /// The share of a channel's values that are not 0.
  double density(int64_t channel) const;
  /// The mean square of what clamping to `low` and `high` takes from a channel's values.
  double clipping_error(int64_t channel, double low, double high) const;

  /// Covariances are known within blocks of this many neighbouring channels. It is 0 if none are.
  int64_t block_size() const { return block_size_; }
  double covariance(int64_t first, int64_t second) const;

 private:
  /// The histogram of a channel's magnitudes, for one sign, covers twelve octaves.
  static constexpr int kBins = 96;

  double weight() const { return static_cast<double>(std::max<int64_t>(rows_, 1)); }
  std::span<const uint32_t> histogram(int64_t channel, bool is_negative) const;
  void raise_top(int top);

  int64_t rows_ = 0;
  std::vector<Channel> channels_;
  /// `[channel, sign, bin]`. Bin 0 counts the magnitudes whose leading bits are `top_`, each next
  /// bin those with one less, and the last also all the smaller ones but 0.
  std::vector<uint32_t> counts_;
  int top_ = 0;
  int64_t block_size_ = 0;
  std::vector<float> products_;
};

/// The statistics of a model's layers' inputs.
class Calibration {
 public:
  /// Takes one output of a run of the observing model. It ignores the model's own.
  void add(std::string_view output, const Integers& shape, std::span<const float> values);
  /// The statistics for the layer with this key, or null.
  const Statistics* find(const std::string& key) const;

 private:
  std::map<std::string, Statistics> layers_;
};

/// Adds the outputs that `Calibration` takes, after the graph's own.
Graph observe(const Graph& graph);

}  // namespace tenon::quantizer
