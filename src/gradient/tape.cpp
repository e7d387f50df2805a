#include "gradient/tape.h"

#include <cmath>
#include <cstring>
#include <ranges>

#include "graph/rewrite.h"
#include "ops/objects.h"
#include "ops/operands.h"
#include "ops/surrogate.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::gradient {
namespace {

Values through(Builder& b, const Step& step) {
  return std::visit(
      Overloaded{
          [&](const Op& op) { return through_operator(b, step, op); },
          [&](const Formula& formula) { return through_formula(b, step, formula); },
          [&](const Primitive& primitive) { return through_primitive(b, step, primitive); },
          [&](const If& branch) { return through_if(b, step, branch); },
          [&](const Loop& loop) { return through_loop(b, step, loop); },
          [&](const Invoke& call) { return through_call(b, step, call); },
          [&](const Construct&) { return through_construct(b, step); },
          [&](const Unpack&) { return through_unpack(b, step); },
          [](const auto&) { return Values{}; },
      },
      step.node.action);
}

template <typename Float>
bool are_finite(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    Float element = 0;
    std::memcpy(&element, tensor.bytes().data() + (i * sizeof element), sizeof element);
    if (!std::isfinite(element)) return false;
  }
  return true;
}

/// Whether `expr` only selects among loaded values and finite constants.
bool only_moves(const Expr& expr) {
  if (expr.is(Kind::Guarded) || expr.is(Kind::Select))
    return only_moves(expr.operand(1)) && only_moves(expr.operand(2));
  return expr.is(Kind::Load) || std::isfinite(expr.as_real().value_or(HUGE_VAL));
}

}  // namespace

Integers Step::wanted_positions() const {
  return filter(iota(0, std::ssize(inputs)), [&](int64_t i) -> bool { return wanted[i]; });
}

Values Step::spread(const Integers& positions, const Values& values) const {
  Values result(inputs.size());
  for (size_t i = 0; i < values.size(); ++i) result[positions[i]] = values[i];
  return result;
}

Tape::Tape(Builder& b, Callees& callees, const Graph& graph, const Values& inputs, Value log)
    : b_(b), callees_(callees) {
  const auto expand = [&](Rewriter& rewriter, const Node& node) -> std::optional<Values> {
    const Op* op = node.as<Op>();
    if (op == nullptr || !has_rule(*op)) return std::nullopt;
    const Values operands = rewriter[node.inputs];
    Values results = rewriter.builder().apply(*op, operands);
    // An operator that has nothing to do gives its input.
    if (!contains(operands, results[0])) {
      const Values followed = op->as<ops::Surrogate>() != nullptr ? drop(operands, 1) : operands;
      operators_.emplace(results[0].id, Node{*op, followed, results, node.origin});
    }
    return results;
  };
  graph_ = Rewriter::run(graph, expand, Builder::Operators::Expand);

  copies_.resize(graph_.types.size());
  for (size_t i = 0; i < inputs.size(); ++i) copies_[graph_.inputs[i].value.id] = inputs[i];
  for (const Requirement& requirement : graph_.requirements) b.copy(requirement);
  if (log.defined()) {
    const size_t count = std::ranges::count_if(graph_.nodes, involves<Invoke>);
    records_ = ops::unpack(b, log, {std::vector(count, ops::object_type())});
  }
  for (const Node& node : graph_.nodes) {
    Values results;
    if (!involves<Invoke>(node)) {
      results = copy(node);
    } else if (log.defined()) {
      const auto* call = node.as<Invoke>();
      const auto& types = call != nullptr ? call->results : node.as<If>()->results;
      results =
          ops::unpack(b, records_[logs_.size()], {concat(types, {ops::object_type()}), node.binds});
    } else {
      results = copy_with_log(b, callees, node, copies_of(node.inputs));
      records_.push_back(ops::construct(b, 0, results));
    }
    if (results.size() > node.outputs.size()) logs_.emplace(&node, results.back());
    for (size_t i = 0; i < node.outputs.size(); ++i) copies_[node.outputs[i].id] = results[i];
  }
  outputs_ = copies_of(map(graph_.outputs, &Port::value));
}

Value Tape::make_log() const { return ops::construct(b_, 0, records_); }

Values Tape::copies_of(const Values& values) const {
  return map(values, [&](Value value) { return copies_[value.id]; });
}

/// If a node gives the result of an operator with a rule, returns that operator, and else the node.
const Node& Tape::as_differentiated(const Node& expanded) const {
  const auto ruled =
      expanded.outputs.empty() ? operators_.end() : operators_.find(expanded.outputs[0].id);
  return ruled != operators_.end() ? ruled->second : expanded;
}

/// A surrogate stays an operator, for a second derivative to find.
Values Tape::copy(const Node& expanded) const {
  const Node& node = as_differentiated(expanded);
  if (node.as<ops::Surrogate>() == nullptr || expanded.inputs.empty())
    return b_.copy(expanded, copies_of(expanded.inputs));
  return b_.copy(node, copies_of(concat(expanded.inputs, node.inputs)));
}

/// Finds, by id, the values that are finite constants or inputs, or views of those.
std::vector<bool> Tape::find_finite(const std::vector<bool>& finite) const {
  std::vector<bool> is_finite(graph_.types.size());
  for (size_t i = 0; i < finite.size(); ++i) is_finite[graph_.inputs[i].value.id] = finite[i];
  for (const Node& node : graph_.nodes) {
    if (const auto* tensor = node.as<Tensor>(); tensor != nullptr && is_float(tensor->dtype())) {
      is_finite[node.outputs[0].id] = tensor->dtype() == DType::Float32
                                          ? are_finite<float>(*tensor)
                                          : are_finite<double>(*tensor);
    } else if (const auto* formula = node.as<Formula>()) {
      is_finite[node.outputs[0].id] =
          !formula->is_reduction() &&
          std::ranges::all_of(node.inputs, [&](Value input) { return is_finite[input.id]; }) &&
          only_moves(formula->body);
    }
  }
  return is_finite;
}

/// Activity analysis: finds, by id, the floats and objects that depend on a wanted input.
std::vector<bool> Tape::find_active(const std::vector<bool>& wanted) const {
  std::vector<bool> is_active(graph_.types.size());
  for (size_t i = 0; i < wanted.size(); ++i) is_active[graph_.inputs[i].value.id] = wanted[i];
  for (const Node& expanded : graph_.nodes) {
    const Node& node = as_differentiated(expanded);
    if (std::ranges::none_of(node.inputs, [&](Value input) { return is_active[input.id]; }))
      continue;
    // Values computed from the symbols that it binds would wrongly seem independent of the input.
    if (node.as<Read>() != nullptr && graph_.type(node.inputs[0]).dtype != DType::Object)
      unsupported("{}: there is no gradient for a float that decides a size", node.origin);
    for (const Value output : node.outputs)
      is_active[output.id] =
          is_real(graph_.type(output).dtype) || has_adjoint(graph_.type(output).dtype);
  }
  return is_active;
}

Values Tape::backward(const std::vector<bool>& wanted, const Values& adjoints,
                      const std::vector<bool>& finite) {
  const std::vector<bool> is_active = find_active(wanted);
  const std::vector<bool> is_finite = find_finite(finite);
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
    const Node& node = as_differentiated(expanded);
    const Step step{node,
                    copies_of(node.inputs),
                    copies_of(node.outputs),
                    map(node.inputs, [&](Value input) -> bool { return is_active[input.id]; }),
                    map(node.inputs, [&](Value input) -> bool { return is_finite[input.id]; }),
                    adjoints_of(node.outputs),
                    callees_,
                    logs_.contains(&node) ? logs_.at(&node) : Value()};
    try {
      for (const Value input : node.inputs) {
        if (is_active[input.id] && !has_adjoint(graph_.type(input).dtype))
          unsupported("there is no gradient for {}", graph_.type(input).dtype);
      }
      b_.set_origin(node.origin.prefixed("gradient of "));
      add(node.inputs, through(b_, step));
    } catch (const Error& error) {
      throw error.within(node.origin);
    }
  }
  return adjoints_of(map(graph_.inputs, &Port::value));
}

Values same_inputs(Builder& b, const Graph& graph) {
  return map(graph.inputs,
             [&](const Port& input) { return b.input(input.name, input.type, input.part); });
}

Values captured(Builder& body, const Values& outer) {
  return map(outer, [&](Value value) { return value.defined() ? body.capture(value) : value; });
}

Value shaped_like(Builder& b, Value x, Value like) {
  if (!x.defined() || b.shape(x) == b.shape(like)) return x;
  return b.compute(b.shape(like), [&](const Exprs& at) { return b.load(x, at); });
}

Value or_zeros(Builder& b, Value adjoint, Value like) {
  if (adjoint.defined()) return adjoint;
  return b.dtype(like) == DType::Object ? zero_object(b)
                                        : ops::zeros_of(b, b.dtype(like), b.shape(like));
}

Value add_adjoints(Builder& b, Value first, Value second) {
  if (!first.defined() || !second.defined()) return first.defined() ? first : second;
  if (b.dtype(first) == DType::Object) return add_objects(b, first, second);
  return b.compute(b.shape(first),
                   [&](const Exprs& at) { return b.load(first, at) + b.load(second, at); });
}

}  // namespace tenon::gradient
