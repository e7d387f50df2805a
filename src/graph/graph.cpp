#include "graph/graph.h"

namespace tenon {

Value Graph::add_value(TensorType type) {
  types.push_back(std::move(type));
  return {static_cast<int>(types.size()) - 1};
}

const Expr& run_number() {
  static const Expr number = variable("run", DType::UInt64);
  return number;
}

Graph apply_throughout(Graph graph, const std::function<Graph(Graph)>& pass) {
  graph = pass(std::move(graph));
  for (Node& node : graph.nodes) {
    for (auto& body : node.bodies) body = std::make_shared<Graph>(apply_throughout(*body, pass));
  }
  return graph;
}

Uses::Uses(const Graph& graph) : entries_(graph.types.size()) {
  for (const Node& node : graph.nodes) {
    for (const Value input : node.inputs) entries_[input.id].readers.push_back(&node);
    for (const Value output : node.outputs) entries_[output.id].producer = &node;
  }
  for (const Port& output : graph.outputs) entries_[output.value.id].is_output = true;
}

const Tensor* Uses::constant(Value value) const {
  const Node* node = producer(value);
  return node != nullptr ? node->as<Tensor>() : nullptr;
}

}  // namespace tenon
