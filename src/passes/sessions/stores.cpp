#include "passes/sessions/stores.h"

#include "expr/arithmetic.h"
#include "passes/editor.h"
#include "support/ranges.h"

namespace tenon::sessions {
namespace {

auto node_of(Graph& graph, Value value) {
  return std::ranges::find(graph.nodes, Values{value}, &Node::outputs);
}

}  // namespace

Expr keeps(const Expr& body, const Expr& element) {
  if (!body.is(Kind::Guarded) && !body.is(Kind::Select)) return boolean(body == element);
  const Expr& test = body.operand(0);
  return (test & keeps(body.operand(1), element)) | ((!test) & keeps(body.operand(2), element));
}

Value insert_before(Graph& graph, Value successor, const Formula& formula) {
  const auto next = node_of(graph, successor);
  const Value value = graph.add_value(formula.type());
  graph.nodes.insert(next, {formula, formula.sources(), {value}, next->origin});
  return value;
}

void insert_check(Graph& graph, Value successor, const Exprs& axes, const Expr& holds) {
  if (holds.is_true()) return;
  const Value flag =
      insert_before(graph, successor, {{}, holds, axes_of(holds, axes), Reducer::Min});
  const auto next = node_of(graph, successor);
  graph.nodes.insert(
      next, {Assertion{Message("the state cannot be updated in place")}, {flag}, {}, next->origin});
}

void replace_with_update(Graph& graph, Value result, const Values& inputs, Port& output,
                         const Shape& shape, bool has_distinct_targets) {
  const Formula empty{make_axes("i", shape), integer(graph.type(result).dtype, 0)};
  output = {output.name, insert_before(graph, result, empty), empty.type()};
  Node& node = *node_of(graph, result);
  node = {Primitive{.algorithm = Primitive::Algorithm::Update,
                    .result = graph.type(result),
                    .sizes = {has_distinct_targets ? 1 : 0}},
          inputs,
          {result},
          node.origin};
}

}  // namespace tenon::sessions
