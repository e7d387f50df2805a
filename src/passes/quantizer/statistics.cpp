#include "passes/quantizer/statistics.h"

#include <bit>
#include <cmath>

#include "expr/arithmetic.h"
#include "passes/quantizer/layers.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::quantizer {
namespace {

// An observed output's name is one of these, and then a layer's key.
constexpr std::string_view kRows = "tenon.rows of ";
constexpr std::string_view kProducts = "tenon.products of ";

/// A magnitude's bin is given by its exponent and three more bits.
constexpr int kIgnoredBits = 20;

int leading_bits(float value) {
  return static_cast<int>(std::bit_cast<uint32_t>(std::abs(value)) >> kIgnoredBits);
}

/// The middle of the magnitudes with these leading bits.
float magnitude_of(int bits) {
  return std::bit_cast<float>(((2 * static_cast<uint32_t>(bits)) + 1) << (kIgnoredBits - 1));
}

/// The largest divisor of the channels whose products are cheap to sum and to factorise.
int64_t block_size_for(int64_t channels) {
  constexpr int64_t kMost = 256;
  int64_t size = std::min(channels, kMost);
  while (channels % size != 0) --size;
  return size;
}

void add_output(Graph& graph, std::string name, const Formula& formula, const Origin& origin) {
  const Value value = graph.add_value(formula.type());
  graph.nodes.push_back({formula, formula.sources(), {value}, origin});
  graph.outputs.push_back({std::move(name), value, formula.type()});
}

}  // namespace

void Statistics::add_rows(std::span<const float> values, int64_t channels) {
  channels_.resize(channels);
  counts_.resize(channels * 2 * kBins);
  int top = top_;
  for (const float value : values) top = std::max(top, leading_bits(value));
  if (top >= leading_bits(HUGE_VALF))
    throw Error(ErrorKind::Input, "it makes the model compute a NaN or an infinity");
  raise_top(top);
  for (size_t start = 0; start < values.size(); start += channels) {
    ++rows_;
    for (int64_t i = 0; i < channels; ++i) {
      const float value = values[start + i];
      Channel& channel = channels_[i];
      channel.low = std::min(channel.low, value);
      channel.high = std::max(channel.high, value);
      channel.sum += value;
      channel.squares += double{value} * value;
      const int bin = std::min(top - leading_bits(value), kBins - 1);
      counts_[(((2 * i) + (value < 0 ? 1 : 0)) * kBins) + bin] += value != 0 ? 1 : 0;
    }
  }
}

void Statistics::raise_top(int top) {
  const int shift = std::min(top - std::exchange(top_, top), kBins - 1);
  for (size_t start = 0; shift > 0 && start < counts_.size(); start += kBins) {
    for (int bin = kBins - 2; bin >= 0; --bin) {
      counts_[start + std::min(bin + shift, kBins - 1)] += std::exchange(counts_[start + bin], 0);
    }
  }
}

void Statistics::add_products(std::span<const float> products, int64_t size) {
  block_size_ = size;
  products_.resize(products.size());
  std::ranges::transform(products_, products, products_.begin(), std::plus());
}

std::span<const uint32_t> Statistics::histogram(int64_t channel, bool is_negative) const {
  return std::span(counts_).subspan(((2 * channel) + (is_negative ? 1 : 0)) * kBins, kBins);
}

double Statistics::density(int64_t channel) const {
  const auto both = std::span(counts_).subspan(2 * channel * kBins, size_t{2} * kBins);
  return std::accumulate(both.begin(), both.end(), 0.0) / weight();
}

double Statistics::clipping_error(int64_t channel, double low, double high) const {
  double sum = 0;
  for (const bool is_negative : {false, true}) {
    const double limit = is_negative ? -low : high;
    const float largest = is_negative ? -channels_[channel].low : channels_[channel].high;
    const auto counts = histogram(channel, is_negative);
    for (int bin = 0; bin < std::min(kBins - 1, top_); ++bin) {
      const double excess = std::min(magnitude_of(top_ - bin), largest) - limit;
      if (excess <= 0) break;
      sum += counts[bin] * excess * excess;
    }
  }
  return sum / weight();
}

double Statistics::covariance(int64_t first, int64_t second) const {
  return (products_[(first * block_size_) + (second % block_size_)] / weight()) -
         (mean(first) * mean(second));
}

void Calibration::add(std::string_view output, const Integers& shape,
                      std::span<const float> values) {
  if (output.starts_with(kRows))
    layers_[std::string(output.substr(kRows.size()))].add_rows(values, shape.back());
  if (output.starts_with(kProducts))
    layers_[std::string(output.substr(kProducts.size()))].add_products(values, shape.back());
}

const Statistics* Calibration::find(const std::string& key) const {
  const auto found = layers_.find(key);
  return found != layers_.end() && found->second.rows() > 0 ? &found->second : nullptr;
}

Graph observe(const Graph& graph) {
  Graph result = graph;
  const std::vector<Layer> layers = find_layers(graph);
  for (const SharedInput& input : group_by_input(layers)) {
    const Layer& first = *input.layers[0];
    if (first.reads_part) continue;
    const TensorType& type = graph.type(input.value());
    const Exprs axes = make_axes("i", type.shape);
    const Expr channel = input.channel_axis ? axes[*input.channel_axis] : axis("channel", 1);
    const Exprs others = filter(axes, [&](const Expr& one) { return one != channel; });
    const Expr element = cast(DType::Float32, load(type.dtype, input.value().id, axes));
    add_output(result, text("{}{}", kRows, first.key), {concat(others, {channel}), element},
               first.node->origin);

    const int64_t channels = channel.extent().bounds().low;
    const int64_t size = block_size_for(channels);
    if (size == 1 || std::ranges::none_of(input.layers, &Layer::is_dense)) continue;
    const Exprs pair = make_axes("i", {channels / size, size, size});
    const Exprs rows = make_axes("r", extents_of(others));
    const auto in_block = [&](const Expr& index) {
      return load(DType::Float32, result.outputs.back().value.id,
                  concat(rows, {positions_of(pair)[0] * size + index}));
    };
    Formula products{pair, {}, rows};
    products.set_body(in_block(pair[1]) * in_block(pair[2]));
    add_output(result, text("{}{}", kProducts, first.key), products, first.node->origin);
  }
  return result;
}

}  // namespace tenon::quantizer
