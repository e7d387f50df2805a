#include <algorithm>
#include <ranges>

#include "passes/passes.h"

namespace tenon {

Graph remove_dead_code(Graph graph) {
  std::vector<bool> needed(graph.types.size());
  for (const Port& output : graph.outputs) needed[output.value.id] = true;
  std::vector<Node> kept;
  for (Node& node : std::views::reverse(graph.nodes)) {
    const auto* primitive = node.as<Primitive>();
    const bool is_live =
        (primitive != nullptr && primitive->is_in_place()) || involves<Assertion>(node) ||
        involves<Invoke>(node) || !node.binds.empty() ||
        std::ranges::any_of(node.outputs, [&](Value value) { return needed[value.id]; });
    if (!is_live) continue;
    for (const Value input : node.inputs) needed[input.id] = true;
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  return graph;
}

}  // namespace tenon
