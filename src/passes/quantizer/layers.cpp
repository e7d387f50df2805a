#include "passes/quantizer/layers.h"

#include <map>

#include "expr/arithmetic.h"
#include "expr/narrow.h"
#include "expr/walk.h"
#include "passes/editor.h"
#include "support/ranges.h"
#include "support/text.h"

namespace tenon::quantizer {
namespace {

/// Whether the operand is float32, or is only widened to that from 16 bits.
bool is_float32(const Operand& operand) {
  return operand.type == DType::Float32 &&
         (operand.is_plain() || (operand.is_widened() && is_16_bit_float(operand.view.type())));
}

/// Takes the longest axis whose index is a sum of a part for the column and a part for K.
std::optional<size_t> find_channel_axis(const Layer& layer, const Shape& shape) {
  const Exprs own = concat(layer.columns, layer.k);
  const auto at_start = [](const Expr& index, const Exprs& axes) {
    return substitute(index, axes, Exprs(axes.size(), 0));
  };
  std::optional<size_t> best;
  for (size_t i = 0; i < shape.size(); ++i) {
    const Expr index = viewed_load(layer.data).operand(i);
    if (index.is_constant() || !at_start(index, own).is_constant() || !shape[i].is_constant() ||
        !in_range(index, shape[i]).is_true() ||
        at_start(index, layer.k) + at_start(index, layer.columns) != index)
      continue;
    if (!best || shape[i].bounds().low > shape[*best].bounds().low) best = i;
  }
  return best;
}

/// Only the axes that no row of the result moves along count.
bool reads_part(const Layer& layer, const Shape& shape) {
  const Exprs own = concat(layer.columns, layer.k);
  for (size_t i = 0; i < shape.size(); ++i) {
    const Expr index = viewed_load(layer.data).operand(i);
    if (!std::ranges::all_of(variables_in({index}),
                             [&](const Expr& one) { return contains(own, one); }))
      continue;
    if (index.bounds().low > 0 || index.bounds().high + 1 < shape[i].bounds().high) return true;
  }
  return false;
}

std::optional<Layer> as_layer(const Node& node, const Uses& uses) {
  // A smaller layer takes no time, and a deeper one's sums might not fit an int32.
  constexpr int64_t kFewestWeights = 64;
  constexpr int64_t kLongestK = INT32_MAX / (255 * 128);
  const auto* formula = node.as<Formula>();
  auto term = formula != nullptr ? formula->contraction() : std::nullopt;
  if (!term || !is_float32(term->lhs) || !is_float32(term->rhs)) return std::nullopt;
  const auto is_constant = [&](const Operand& operand) {
    return uses.constant({operand.load().source()}) != nullptr;
  };
  if (is_constant(term->lhs)) std::swap(term->lhs, term->rhs);
  if (is_constant(term->lhs) || !is_constant(term->rhs) ||
      fill_of(term->lhs.view) != integer(term->lhs.view.type(), 0))
    return std::nullopt;
  Layer layer{"",
              &node,
              term->lhs.view,
              term->rhs.value(),
              axes_of(term->rhs.view, formula->axes),
              formula->reduce_axes};
  const Exprs axes = concat(layer.columns, layer.k);
  if (!Formula{axes, layer.weights}.symbols().empty() ||
      axes_of(layer.data, layer.k) != moving_axes(layer.k) ||
      product(extents_of(axes)).bounds().low < kFewestWeights ||
      product(extents_of(layer.k)).bounds().high > kLongestK)
    return std::nullopt;
  const Shape& shape = uses.graph().type(layer.input()).shape;
  layer.reads_part = reads_part(layer, shape);
  layer.channel_axis = find_channel_axis(layer, shape);
  if (std::erase(layer.k, layer.channel()) > 0) layer.k.push_back(layer.channel());
  return layer;
}

}  // namespace

bool Layer::is_dense() const { return axes_of(data, columns) != columns; }

bool Layer::is_matmul() const {
  const auto slides = [&](const Expr& index) { return formula().is_sliding(index); };
  return data.is(Kind::Load) && !columns.empty() && !depends_on_any(data, columns) &&
         std::ranges::none_of(data.operands(), slides);
}

std::vector<Layer> find_layers(const Graph& graph) {
  const Uses uses(graph);
  std::vector<Layer> layers;
  std::map<std::string, int> counts;
  for (const Node& node : graph.nodes) {
    auto layer = as_layer(node, uses);
    if (!layer) continue;
    layer->key = text("{} {}", node.origin, counts[node.origin.text()]++);
    layers.push_back(std::move(*layer));
  }
  return layers;
}

std::vector<SharedInput> group_by_input(const std::vector<Layer>& layers) {
  std::vector<SharedInput> inputs;
  std::map<int, size_t> positions;
  for (const Layer& layer : layers) {
    if (layer.reads_part) {
      inputs.push_back({{&layer}, std::nullopt});
      continue;
    }
    const auto [position, is_new] = positions.try_emplace(layer.input().id, inputs.size());
    if (is_new) inputs.push_back({{}, layer.channel_axis});
    SharedInput& input = inputs[position->second];
    input.layers.push_back(&layer);
    if (input.channel_axis != layer.channel_axis) input.channel_axis.reset();
  }
  return inputs;
}

}  // namespace tenon::quantizer
