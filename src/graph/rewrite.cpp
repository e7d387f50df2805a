#include "graph/rewrite.h"

#include "support/error.h"
#include "support/ranges.h"

namespace tenon {

Rewriter::Rewriter(const Graph& graph, Builder::Operators operators)
    : uses_(graph), builder_(operators), values_(graph.types.size()) {}

Values Rewriter::operator[](const Values& old) const {
  return map(old, [&](Value value) { return (*this)[value]; });
}

Graph Rewriter::run(const Graph& graph, const Rule& rule, Builder::Operators operators) {
  Rewriter rewriter(graph, operators);
  Builder& builder = rewriter.builder_;
  for (const Port& input : graph.inputs) {
    rewriter.values_[input.value.id] = builder.input(input.name, input.type, input.part);
  }
  for (const Requirement& requirement : graph.requirements) builder.copy(requirement);
  for (const Node& node : graph.nodes) {
    try {
      builder.set_origin(node.origin);
      std::optional<Values> outputs = rule(rewriter, node);
      if (!outputs) outputs = builder.copy(node, rewriter[node.inputs]);
      ensure(outputs->size() == node.outputs.size(), "a replacement has the node's outputs");
      for (size_t i = 0; i < outputs->size(); ++i)
        rewriter.values_[node.outputs[i].id] = (*outputs)[i];
    } catch (const Error& error) {
      throw error.within(node.origin);
    }
  }
  for (const Port& output : graph.outputs)
    builder.output(output.name, rewriter[output.value], output.part);
  return std::move(builder).finish();
}

Graph expand_operators(const Graph& graph) {
  const auto copy_all = [](Rewriter&, const Node&) { return std::optional<Values>(); };
  return Rewriter::run(graph, copy_all, Builder::Operators::Expand);
}

}  // namespace tenon
