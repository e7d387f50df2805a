#include <unordered_set>
#include <utility>

#include "passes/passes.h"

namespace tenon {

Graph separate_outputs(Graph graph) {
  std::vector<Node> copies;
  std::unordered_set<int> taken;
  const Uses uses(graph);
  for (Port& output : graph.outputs) {
    const Node* producer = uses.producer(output.value);
    const bool is_computed = producer != nullptr && (producer->as<Formula>() != nullptr ||
                                                     producer->as<Primitive>() != nullptr ||
                                                     producer->as<External>() != nullptr);
    if (is_computed && taken.insert(output.value.id).second) continue;
    const TensorType type = graph.type(output.value);
    const Exprs axes = make_axes("i", type.shape);
    const Value source = std::exchange(output.value, graph.add_value(type));
    copies.push_back({Formula{axes, load(type.dtype, source.id, axes)},
                      {source},
                      {output.value},
                      Origin::named("output", output.name)});
  }
  graph.nodes.insert(graph.nodes.end(), copies.begin(), copies.end());
  return graph;
}

}  // namespace tenon
