#include "passes/quantizer/plan.h"

#include "expr/arithmetic.h"
#include "support/job.h"
#include "support/ranges.h"

namespace tenon::quantizer {
namespace {

// Limits on the errors that `Range` estimates.

/// Beyond this, a layer stays in floats.
constexpr double kMostError = 0.08;
/// Beyond this, a residual connection reads floats.
constexpr double kMostSharedError = 0.03;

/// With run-time scales, gains of this strength move half of each outlier into the weights.
constexpr double kSmoothing = 0.5;

/// The elements of a row that share a run-time scale. Longer groups are faster and less exact.
int64_t group_size(int64_t k) {
  constexpr int64_t kLongest = 128;
  // These are the elements that the instructions take at once.
  for (const int64_t step : {8, 4}) {
    for (int64_t size = kLongest; size >= kLongest / 4; size -= step) {
      if (k % size == 0) return size;
    }
  }
  return k;
}

/// Whether the layer is a MatMul, and not a convolution with a window of one pixel.
bool takes_rows(const Layer* layer) {
  return layer->is_matmul() && (layer->columns.back() == layer->formula().axes.back() ||
                                layer->formula().axes.size() == 2);
}

class Planner {
 public:
  Planner(const Graph& graph, const Policy& policy) : uses_(graph), policy_(policy) {}

  std::vector<LayerPlan> plan(SharedInput input) const {
    const Statistics* statistics = find_statistics(input);
    std::erase_if(input.layers, [&](const Layer* one) { return !benefits(*one, statistics); });
    if (input.layers.empty()) return {};
    const bool has_channels = statistics != nullptr && input.channel_axis;
    const auto weights = map(input.layers, [&](const Layer* layer) {
      return WeightMatrix(*layer, uses_, has_channels);
    });
    if (!std::ranges::all_of(weights, &WeightMatrix::is_finite)) return {};
    const auto readers = map(iota(0, std::ssize(weights)), [&](int64_t i) {
      return Reader{weights[i], limit_for(*input.layers[i])};
    });
    auto own = plan_input(input, statistics, readers);
    if (!own) return {};
    if (std::ranges::any_of(own->range.gains, [](float gain) { return gain != 1; }))
      own->channel_axis = input.channel_axis;
    const auto shared = std::make_shared<const InputPlan>(std::move(*own));
    return map(iota(0, std::ssize(readers)), [&](int64_t i) {
      const int64_t k = weights[i].k();
      const int limit = readers[i].limit;
      const int64_t group = shared->scaling == Scaling::ByGroup ? group_size(k) : k;
      // Weights of fewer than 8 bits make up for that with more scales.
      const int64_t weight_group = limit < INT8_MAX ? group : k;
      return LayerPlan{
          *input.layers[i], shared, group, weight_group,
          round_weights(weights[i], shared->range.gains, limit, weight_group, statistics)};
    });
  }

 private:
  const Statistics* find_statistics(const SharedInput& input) const {
    const Shape& shape = uses_.graph().type(input.value()).shape;
    const Expr channels = input.channel_axis ? shape[*input.channel_axis] : 1;
    for (const Layer* layer : input.layers) {
      const Statistics* found =
          policy_.calibration != nullptr ? policy_.calibration->find(layer->key) : nullptr;
      if (found != nullptr && channels == Expr(found->channels().size())) return found;
    }
    return nullptr;
  }

  /// Whether the tensor is an input of the graph, or a padded copy of one.
  bool is_raw(Value value) const {
    const Node* node = uses_.producer(value);
    if (node == nullptr) return true;
    const auto* copy = node->as<Formula>();
    const Expr access = copy != nullptr && !copy->is_reduction() ? viewed_load(copy->body) : Expr();
    return access.defined() && is_raw({access.source()});
  }

  /// Whether int8 is any use to the layer.
  bool benefits(const Layer& layer, const Statistics* statistics) const {
    if (layer.is_matmul() && policy_.leaves_matmuls) return false;
    // One scale for an image suits neither a part of a tensor, nor raw data with an offset.
    if (statistics == nullptr && !layer.is_matmul() && (layer.reads_part || is_raw(layer.input())))
      return false;
    return layer.is_dense() || (statistics != nullptr && !policy_.types.depthwise_in_floats);
  }

  /// Winograd's algorithm widens its weights, so they need not suit the direct sum's instruction.
  int limit_for(const Layer& layer) const {
    return layer.is_dense() && !slides_by_one(layer.formula()) ? policy_.types.largest_weight
                                                               : INT8_MAX;
  }

  std::optional<InputPlan> plan_input(const SharedInput& input, const Statistics* statistics,
                                      const std::vector<Reader>& readers) const {
    const bool are_matmuls = std::ranges::all_of(input.layers, &Layer::is_matmul);
    const Scaling for_matmuls = policy_.types.scales_groups ? Scaling::ByGroup : Scaling::None;
    if (statistics == nullptr)
      return InputPlan{are_matmuls ? for_matmuls : Scaling::BySample, {}, {.gains = {1}}};
    // A few tokens have values far beyond the rest, which no fixed range serves.
    if (std::ranges::all_of(input.layers, takes_rows) && !policy_.types.avoids_floats) {
      const bool scales = for_matmuls == Scaling::ByGroup;
      return InputPlan{for_matmuls, {}, {gains_for(*statistics, scales ? kSmoothing : 0)}};
    }
    const Range range = choose_range(*statistics, readers);
    if (range.layers_error > kMostError) return std::nullopt;
    return InputPlan{Scaling::Fixed, {}, range, range.own_error <= kMostSharedError};
  }

  Uses uses_;
  const Policy& policy_;
};

}  // namespace

std::vector<LayerPlan> plan_layers(const Graph& graph, const Policy& policy) {
  const std::vector<Layer> layers = find_layers(graph);
  const std::vector<SharedInput> inputs = group_by_input(layers);
  const Planner planner(graph, policy);
  std::vector<LayerPlan> plans;
  for (const SharedInput& input : inputs) {
    check_stop();
    policy.progress("quantize", &input - inputs.data(), std::ssize(inputs));
    std::ranges::move(planner.plan(input), std::back_inserter(plans));
  }
  return plans;
}

}  // namespace tenon::quantizer
