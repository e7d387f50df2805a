#include "passes/quantizer/ranges.h"

#include <cmath>

#include "support/parallel.h"
#include "support/ranges.h"

namespace tenon::quantizer {
namespace {

constexpr double kSteps = 255;

double square(double x) { return x * x; }

/// The mean square error of rounding to multiples of `step`.
double rounding_error(double step) {
  constexpr double kOfAUnitStep = 1.0 / 12;
  return square(step) * kOfAUnitStep;
}

/// Estimates errors as if channels were independent. Each reader's is relative to the variation
/// of its own results, since a bias may cancel their mean.
class RangeSearch {
 public:
  RangeSearch(const Statistics& statistics, const std::vector<Reader>& readers)
      : statistics_(statistics), readers_(readers), importances_(channels_) {
    for (const Reader& reader : readers) {
      const WeightMatrix& weights = reader.weights;
      std::vector<double> squares(channels_);
      for (int64_t row = 0; row < weights.rows(); ++row) {
        const std::span<const float> values = weights.row(row);
        for (int64_t k = 0; k < weights.k(); ++k)
          squares[weights.channel(row, k)] += square(values[k]);
      }
      double signal = 0;
      for (int64_t i = 0; i < channels_; ++i) signal += squares[i] * statistics.variance(i);
      // Samples that never vary make the estimate a NaN or infinite, so that no range is accepted.
      shares_.push_back(1 / signal / static_cast<double>(readers.size()));
      for (int64_t i = 0; i < channels_; ++i) importances_[i] += squares[i] * shares_.back();
    }
  }

  /// The best range that has these gains.
  Range best_with(const std::vector<float>& gains) const {
    // The range is at most halved, since unseen inputs have larger extremes than the samples.
    constexpr int kCuts = 10;
    constexpr double kEachCut = 0.05;
    double low = 0;
    double high = 0;
    for (int64_t i = 0; i < channels_; ++i) {
      low = std::min<double>(low, statistics_.channels()[i].low / gains[i]);
      high = std::max<double>(high, statistics_.channels()[i].high / gains[i]);
    }
    const double from_weights = weights_error(gains);
    Range best{.gains = gains, .layers_error = HUGE_VAL};
    for (int cut = 0; cut <= kCuts; ++cut) {
      const auto scale = static_cast<float>((high - low) * (1 - (cut * kEachCut)) / kSteps);
      if (!std::isnormal(scale)) break;
      Range range{gains, scale, static_cast<int>(std::lround(-low / (high - low) * kSteps))};
      estimate(range, from_weights);
      if (range.layers_error < best.layers_error) best = range;
    }
    return best;
  }

 private:
  double weights_error(const std::vector<float>& gains) const {
    const auto inputs = map(iota(0, channels_),
                            [&](int64_t i) { return statistics_.variance(i) / square(gains[i]); });
    double error = 0;
    for (size_t i = 0; i < readers_.size(); ++i) {
      const WeightMatrix& weights = readers_[i].weights;
      for (int64_t row = 0; row < weights.rows(); ++row) {
        const std::span<const float> values = weights.row(row);
        float largest = 0;
        double variance = 0;
        for (int64_t k = 0; k < weights.k(); ++k) {
          largest = std::max(largest, std::abs(values[k]) * gains[weights.channel(row, k)]);
          variance += inputs[weights.channel(row, k)];
        }
        error += rounding_error(double{largest} / readers_[i].limit) * variance * shares_[i];
      }
    }
    return error;
  }

  void estimate(Range& range, double from_weights) const {
    double own = 0;
    double signal = 0;
    double layers = from_weights;
    for (int64_t i = 0; i < channels_; ++i) {
      const double step = range.scale * range.gains[i];
      const double error =
          (rounding_error(step) * densities_[i]) +
          statistics_.clipping_error(i, -range.zero * step, (kSteps - range.zero) * step);
      own += error;
      signal += statistics_.variance(i);
      layers += error * importances_[i];
    }
    range.own_error = std::sqrt(own / signal);
    range.layers_error = std::sqrt(layers);
  }

  const Statistics& statistics_;
  const std::vector<Reader>& readers_;
  int64_t channels_ = std::ssize(statistics_.channels());
  std::vector<double> densities_ =
      map(iota(0, channels_), [&](int64_t i) { return statistics_.density(i); });
  /// What a squared error adds to the estimate: in each reader's results, and in each channel.
  std::vector<double> shares_;
  std::vector<double> importances_;
};

}  // namespace

std::vector<float> gains_for(const Statistics& statistics, double strength) {
  // A channel that is nearly 0 in the samples keeps room for inputs in which it is not.
  constexpr float kLeastShare = 1.0F / 32;
  const auto magnitudes = map(statistics.channels(), [](const Statistics::Channel& channel) {
    return std::max(-channel.low, channel.high);
  });
  const float largest = std::ranges::max(magnitudes);
  return map(magnitudes, [&](float one) {
    const float share = largest > 0 ? std::max(one / largest, kLeastShare) : 1;
    return static_cast<float>(std::pow(share, strength));
  });
}

Range choose_range(const Statistics& statistics, const std::vector<Reader>& readers) {
  // Full strength would leave no channel any room beyond what the samples have shown.
  const std::vector<double> strengths{0, 0.25, 0.5, 0.75};
  const RangeSearch search(statistics, readers);
  std::vector<Range> ranges(strengths.size());
  parallel_for(std::ssize(strengths), [&](int64_t i) {
    ranges[i] = search.best_with(gains_for(statistics, strengths[i]));
  });
  return std::ranges::min(ranges, {}, &Range::layers_error);
}

}  // namespace tenon::quantizer
