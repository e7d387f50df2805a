#include "gradient/tape.h"

#include <ranges>

#include "graph/rewrite.h"
#include "ops/operands.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::gradient {
namespace {

bool is_real(DType type) { return is_float(type) || info(type).category == Category::NarrowFloat; }

Values through(Builder& b, const Step& step) {
  return std::visit(
      Overloaded{
          [&](const Op& op) { return through_operator(b, step, op); },
          [&](const Formula& formula) { return through_formula(b, step, formula); },
          [&](const Primitive& primitive) { return through_primitive(b, step, primitive); },
          [&](const If& branch) { return through_if(b, step, branch); },
          [&](const Loop& loop) { return through_loop(b, step, loop); },
          [](const auto&) { return Values{}; },
      },
      step.node.action);
}

}  // namespace

Tape::Tape(Builder& b, const Graph& graph, const Values& inputs) : b_(b) {
  const auto expand = [&](Rewriter& rewriter, const Node& node) -> std::optional<Values> {
    const Op* op = node.as<Op>();
    if (op == nullptr || !has_rule(*op)) return std::nullopt;
    const Values operands = rewriter[node.inputs];
    Values results = rewriter.builder().apply(*op, operands);
    // An operator that has nothing to do gives its input.
    if (!contains(operands, results[0]))
      operators_.emplace(results[0].id, Node{*op, operands, results, node.origin});
    return results;
  };
  graph_ = Rewriter::run(graph, expand, Builder::Operators::Expand);

  copies_.resize(graph_.types.size());
  for (size_t i = 0; i < inputs.size(); ++i) copies_[graph_.inputs[i].value.id] = inputs[i];
  for (const Requirement& requirement : graph_.requirements) b.copy(requirement);
  for (const Node& node : graph_.nodes) {
    const Values results = b.copy(node, copies_of(node.inputs));
    for (size_t i = 0; i < results.size(); ++i) copies_[node.outputs[i].id] = results[i];
  }
  outputs_ = copies_of(map(graph_.outputs, &Port::value));
}

Values Tape::copies_of(const Values& values) const {
  return map(values, [&](Value value) { return copies_[value.id]; });
}

/// By id, whether a value is a real number that depends on a wanted input.
std::vector<bool> Tape::find_active(const std::vector<bool>& wanted) const {
  std::vector<bool> is_active(graph_.types.size());
  for (size_t i = 0; i < wanted.size(); ++i) is_active[graph_.inputs[i].value.id] = wanted[i];
  for (const Node& node : graph_.nodes) {
    if (std::ranges::none_of(node.inputs, [&](Value input) { return is_active[input.id]; }))
      continue;
    // What is computed from its symbols would seem not to depend on it.
    if (node.as<Read>() != nullptr)
      unsupported("{}: there is no gradient for a float that decides a size", node.origin);
    for (const Value output : node.outputs)
      is_active[output.id] = is_real(graph_.type(output).dtype);
  }
  return is_active;
}

Values Tape::backward(const std::vector<bool>& wanted, const Values& adjoints) {
  const std::vector<bool> is_active = find_active(wanted);
  Values all(graph_.types.size());
  const auto add = [&](const Values& values, const Values& more) {
    for (size_t i = 0; i < more.size(); ++i) {
      if (is_active[values[i].id]) all[values[i].id] = add_adjoints(b_, all[values[i].id], more[i]);
    }
  };
  const auto adjoints_of = [&](const Values& values) {
    return map(values, [&](Value value) { return all[value.id]; });
  };

  add(map(graph_.outputs, &Port::value), adjoints);
  for (const Node& expanded : std::views::reverse(graph_.nodes)) {
    if (std::ranges::none_of(adjoints_of(expanded.outputs), &Value::defined)) continue;
    const auto ruled = operators_.find(expanded.outputs[0].id);
    const Node& node = ruled != operators_.end() ? ruled->second : expanded;
    const Step step{node, copies_of(node.inputs), copies_of(node.outputs),
                    map(node.inputs, [&](Value input) -> bool { return is_active[input.id]; }),
                    adjoints_of(node.outputs)};
    try {
      for (const Value input : node.inputs) {
        if (is_active[input.id] && !is_float(graph_.type(input).dtype))
          unsupported("there is no gradient for {}", graph_.type(input).dtype);
      }
      b_.set_origin("gradient of " + node.origin);
      add(node.inputs, through(b_, step));
    } catch (const Error& error) {
      throw error.within(node.origin);
    }
  }
  return adjoints_of(map(graph_.inputs, &Port::value));
}

Value or_zeros(Builder& b, Value adjoint, Value like) {
  return adjoint.defined() ? adjoint : ops::zeros_of(b, b.dtype(like), b.shape(like));
}

Value add_adjoints(Builder& b, Value first, Value second) {
  if (!first.defined() || !second.defined()) return first.defined() ? first : second;
  return b.compute(b.shape(first),
                   [&](const Exprs& at) { return b.load(first, at) + b.load(second, at); });
}

}  // namespace tenon::gradient
