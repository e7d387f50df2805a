// Exporters merge a decoder for the first step and one for the rest under an If. A session's
// variant needs only the second, and can then update the caches that are inside it.

#include "expr/arithmetic.h"
#include "passes/sessions/stores.h"
#include "support/ranges.h"

namespace tenon::sessions {
namespace {

/// Gives `values` the body's own, renumbered into `graph`, and returns its nodes in terms of them.
std::vector<Node> renumbered(Graph& graph, const Graph& body, const Values& inputs,
                             Values& values) {
  values = map(body.types, [&](const TensorType& type) { return graph.add_value(type); });
  for (size_t i = 0; i < inputs.size(); ++i) values[body.inputs[i].value.id] = inputs[i];
  const auto renumber = [&](Value value) { return values[value.id]; };
  return map(body.nodes, [&](Node node) {
    node.inputs = map(node.inputs, renumber);
    node.outputs = map(node.outputs, renumber);
    if (auto* formula = std::get_if<Formula>(&node.action)) {
      formula->body = rewrite_loads(formula->body, [&](const Expr& access) {
        return load(access.type(), values[access.source()].id, access.operands());
      });
    }
    return node;
  });
}

}  // namespace

Graph with_one_branch(Graph graph, size_t node, size_t branch) {
  const Node old = graph.nodes[node];
  const If& choice = *old.as<If>();
  const Graph& body = *old.bodies[branch];
  const size_t first_inputs = old.bodies[0]->inputs.size();
  Values values;
  std::vector<Node> nodes = renumbered(
      graph, body, branch == 0 ? take(old.inputs, first_inputs) : drop(old.inputs, first_inputs),
      values);
  graph.requirements.push_back(
      {branch == 0 ? choice.condition : !choice.condition, Message("another branch is taken")});
  graph.requirements = concat(graph.requirements, body.requirements);

  // The If's symbols are bound to the body's sizes, and its results are copies of the body's.
  Formula sizes{{axis("i", old.binds.size())}, integer(DType::Int64, 0)};
  for (size_t i = 0; i < old.outputs.size(); ++i) {
    const Shape& shape = choice.results[i].shape;
    for (size_t along = 0; along < shape.size(); ++along) {
      const auto symbol = std::ranges::find(old.binds, shape[along]);
      if (symbol == old.binds.end()) continue;
      sizes.body = select(equal(sizes.axes[0], symbol - old.binds.begin()),
                          cast(DType::Int64, body.outputs[i].type.shape[along]), sizes.body);
    }
  }
  if (!old.binds.empty()) {
    const Value vector = graph.add_value(sizes.type());
    nodes.push_back({sizes, {}, {vector}, old.origin});
    nodes.push_back({Read{}, {vector}, {}, old.origin, old.binds});
  }
  for (size_t i = 0; i < old.outputs.size(); ++i) {
    const Value source = values[body.outputs[i].value.id];
    const Exprs axes = make_axes("i", choice.results[i].shape);
    nodes.push_back({Formula{axes, load(choice.results[i].dtype, source.id, positions_of(axes))},
                     {source},
                     {old.outputs[i]},
                     old.origin});
  }
  graph.nodes = concat(concat(take(graph.nodes, node), nodes), drop(graph.nodes, node + 1));
  return graph;
}

}  // namespace tenon::sessions
