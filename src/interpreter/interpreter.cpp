#include "interpreter/interpreter.h"

#include "graph/rewrite.h"
#include "interpreter/evaluate.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

[[noreturn]] void stop(const Message& message, const Substitution& sizes) {
  const auto print = [&](const Expr& number) { return to_string(substitute(number, sizes)); };
  throw Error(ErrorKind::Input, "{}", message.render(print));
}

/// The formula, with numbers for its symbols.
Formula specialize(Formula formula, Substitution sizes) {
  for (Exprs* axes : {&formula.axes, &formula.reduce_axes}) {
    for (Expr& one : *axes) {
      const Expr fixed = axis(one.name(), substitute(one.extent(), sizes));
      sizes.emplace(one, fixed);
      one = fixed;
    }
  }
  formula.body = substitute(formula.body, sizes);
  return formula;
}

}  // namespace

Interpreter::Interpreter(const Graph& graph)
    : graph_(expand_operators(graph)), entry_(plan_entry(graph_)) {}

std::vector<Tensor> Interpreter::run(const std::vector<Tensor>& inputs) const {
  ensure(inputs.size() == graph_.inputs.size(), "one tensor for each input");
  std::vector<std::optional<Tensor>> values(graph_.types.size());
  Substitution sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph_.inputs[i];
    const Integers& shape = inputs[i].shape();
    ensure(inputs[i].dtype() == port.type.dtype && shape.size() == port.type.shape.size(),
           "the caller has checked each input's type and rank");
    for (size_t axis = 0; axis < shape.size(); ++axis)
      sizes.emplace(entry_.sizes[i][axis], shape[axis]);
    values[port.value.id] = inputs[i];
  }
  for (const Requirement& requirement : entry_.requirements) {
    if (!substitute(requirement.condition, sizes).is_true()) stop(requirement.message, sizes);
  }

  const Uses uses(graph_);
  const TensorLookup tensor = [&](int id) -> const Tensor& { return values[id].value(); };
  for (const Node& node : graph_.nodes) {
    if (const auto* constant = node.as<Tensor>()) {
      values[node.outputs[0].id] = *constant;
    } else if (const auto* formula = node.as<Formula>()) {
      values[node.outputs[0].id] = evaluate(specialize(*formula, sizes), tensor);
    } else if (!element_of(tensor(node.inputs[0].id), 0).is_true()) {
      stop(std::get<Assertion>(node.action).message, sizes);
    }
    for (const Value input : node.inputs) {
      if (uses.readers(input).back() == &node && !uses.is_output(input)) values[input.id].reset();
    }
  }
  return map(graph_.outputs, [&](const Port& output) { return tensor(output.value.id); });
}

}  // namespace tenon
