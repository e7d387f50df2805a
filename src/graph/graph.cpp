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

Uses::Uses(const Graph& graph) : graph_(&graph), entries_(graph.types.size()) {
  for (const Node& node : graph.nodes) {
    for (const Value input : node.inputs) entries_[input.id].readers.push_back(&node);
    for (const Value output : node.outputs) entries_[output.id].producer = &node;
  }
  for (const Port& output : graph.outputs) entries_[output.value.id].is_output = true;
}

bool Uses::is_fixed(Value value) const {
  if (!is_fixed_.empty()) return is_fixed_[value.id];
  is_fixed_.resize(entries_.size());
  const auto has_no_symbols = [&](const Node& node) {
    if (const auto* formula = node.as<Formula>()) return formula->symbols().empty();
    const auto* op = node.as<Op>();
    return op != nullptr ? std::ranges::all_of(op->expressions(), &Expr::is_constant)
                         : node.as<Tensor>() != nullptr;
  };
  for (const Node& node : graph_->nodes) {
    if (!std::ranges::all_of(node.inputs, [&](Value input) { return is_fixed_[input.id]; }) ||
        !has_no_symbols(node))
      continue;
    for (const Value output : node.outputs) is_fixed_[output.id] = true;
  }
  return is_fixed_[value.id];
}

const Tensor* Uses::constant(Value value) const {
  const Node* node = producer(value);
  return node != nullptr ? node->as<Tensor>() : nullptr;
}

}  // namespace tenon
