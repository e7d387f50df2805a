#include <algorithm>
#include <ranges>

#include "passes/passes.h"

namespace tenon {
namespace {

/// Whether entering one of the node's bodies may stop the run.
bool has_requirements(const Node& node) {
  return std::ranges::any_of(node.bodies, [](const auto& body) {
    return !body->requirements.empty() || std::ranges::any_of(body->nodes, has_requirements);
  });
}

}  // namespace

Graph remove_dead_code(Graph graph) {
  std::vector<bool> needed(graph.types.size());
  for (const Port& output : graph.outputs) needed[output.value.id] = true;
  std::vector<Node> kept;
  for (Node& node : std::views::reverse(graph.nodes)) {
    const auto* primitive = node.as<Primitive>();
    const bool is_live =
        (primitive != nullptr && primitive->is_in_place()) || involves<Assertion>(node) ||
        involves<Invoke>(node) || has_requirements(node) || !node.binds.empty() ||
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
