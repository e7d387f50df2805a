#include "interpreter/interpreter.h"

#include "graph/rewrite.h"
#include "interpreter/evaluate.h"
#include "interpreter/primitives.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using Tensors = std::vector<Tensor>;

/// Joins along axis 0.
Tensor join_rows(const Tensors& pieces) {
  Integers shape = pieces[0].shape();
  for (const Tensor& piece : drop(pieces, 1)) shape[0] += piece.shape()[0];
  return Tensor::filled(pieces[0].dtype(), shape, [&](std::byte* data) {
    for (const Tensor& piece : pieces) data = std::ranges::copy(piece.bytes(), data).out;
  });
}

/// One run of one graph.
class Frame {
 public:
  /// `symbols` gives a constant for each that is bound around the graph.
  Frame(const Graph& graph, Substitution symbols)
      : graph_(graph), symbols_(std::move(symbols)), values_(graph.types.size()) {}

  Tensors run(const Tensors& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) values_[graph_.inputs[i].value.id] = inputs[i];
    const Uses uses(graph_);
    RequirementPlan requirements = plan_requirements(graph_);
    check(requirements[nullptr]);
    for (const Node& node : graph_.nodes) {
      const Tensors results =
          std::visit([&](const auto& action) { return step(action, node); }, node.action);
      for (size_t i = 0; i < results.size(); ++i) values_[node.outputs[i].id] = results[i];
      check(requirements[&node]);
      for (const Value input : node.inputs) {
        if (uses.readers(input).back() == &node && !uses.is_output(input))
          values_[input.id].reset();
      }
    }
    return map(graph_.outputs, [&](const Port& output) { return tensor(output.value); });
  }

  void check(const std::vector<Requirement>& requirements) const {
    for (const Requirement& requirement : requirements) {
      if (!known(requirement.condition).is_true()) stop(requirement.message);
    }
  }

 private:
  static Tensors step(const Tensor& constant, const Node& /*node*/) { return {constant}; }
  static Tensors step(const Op& /*op*/, const Node& /*node*/) {
    internal_error("an operator is not expanded");
  }

  Tensors step(Formula formula, const Node& /*node*/) const {
    Substitution fixed;
    for (const Expr& symbol : formula.symbols()) fixed.emplace(symbol, known(symbol));
    for (Exprs* axes : {&formula.axes, &formula.reduce_axes}) {
      for (Expr& one : *axes)
        one = fixed.emplace(one, axis(one.name(), known(one.extent()))).first->second;
    }
    formula.body = substitute(formula.body, fixed);
    return {evaluate(formula, [&](int id) -> const Tensor& { return tensor({id}); })};
  }

  Tensors step(Primitive primitive, const Node& node) const {
    for (Expr& size : primitive.result.shape) size = known(size);
    if (primitive.combine.defined()) primitive.combine = known(primitive.combine);
    return {evaluate(primitive, tensors(node.inputs))};
  }

  Tensors step(const Assertion& assertion, const Node& node) const {
    if (!element_of(tensor(node.inputs[0]), 0).is_true()) stop(assertion.message);
    return {};
  }

  Tensors step(const Read& /*read*/, const Node& node) {
    for (int64_t i = 0; i < std::ssize(node.binds); ++i) {
      symbols_[node.binds[i]] = cast(node.binds[i].type(), element_of(tensor(node.inputs[0]), i));
    }
    return {};
  }

  Tensors step(const If& branch, const Node& node) {
    const bool holds = known(branch.condition).is_true();
    const size_t first_inputs = node.bodies[0]->inputs.size();
    const Values inputs = holds ? take(node.inputs, first_inputs) : drop(node.inputs, first_inputs);
    Tensors results = Frame(*node.bodies[holds ? 0 : 1], symbols_).run(tensors(inputs));
    for (size_t i = 0; i < results.size(); ++i) bind_sizes(node, branch.results[i], results[i]);
    return results;
  }

  Tensors step(const Loop& loop, const Node& node) {
    const Graph& body = *node.bodies[0];
    const int64_t limit = known(loop.limit).bounds().low;
    Tensors state = tensors(node.inputs);
    for (int64_t turn = 0;; ++turn) {
      for (size_t i = 0; i < loop.appends.size(); ++i)
        bind_sizes(node, body.inputs[i].type, state[i]);
      if (turn >= limit || (loop.is_conditional && element_of(state[0], 0).is_false())) break;
      symbols_[loop.counter] = turn;
      const Tensors next = Frame(body, symbols_).run(state);
      for (size_t i = 0; i < next.size(); ++i)
        state[i] = loop.appends[i] ? join_rows({state[i], next[i]}) : next[i];
    }
    return take(state, loop.appends.size());
  }

  void bind_sizes(const Node& node, const TensorType& type, const Tensor& value) {
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      if (contains(node.binds, type.shape[axis])) symbols_[type.shape[axis]] = value.shape()[axis];
    }
  }

  Expr known(const Expr& expr) const {
    Substitution used;
    for (const Expr& symbol : variables_in({expr})) {
      if (const auto entry = symbols_.find(symbol); entry != symbols_.end()) used.insert(*entry);
    }
    return substitute(expr, used);
  }

  const Tensor& tensor(Value value) const { return values_[value.id].value(); }
  Tensors tensors(const Values& values) const {
    return map(values, [&](Value value) { return tensor(value); });
  }

  [[noreturn]] void stop(const Message& message) const {
    throw Error(ErrorKind::Input, "{}",
                message.render([&](const Expr& number) { return to_string(known(number)); }));
  }

  const Graph& graph_;
  Substitution symbols_;
  std::vector<std::optional<Tensor>> values_;
};

}  // namespace

Interpreter::Interpreter(const Graph& graph)
    : graph_(apply_throughout(graph, expand_operators)), entry_(plan_entry(graph_)) {}

Tensors Interpreter::run(const Tensors& inputs) const {
  ensure(inputs.size() == graph_.inputs.size(), "one tensor for each input");
  Substitution symbols{{run_number(), integer(DType::UInt64, runs_++)}};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = graph_.inputs[i].type;
    const Integers& shape = inputs[i].shape();
    ensure(inputs[i].dtype() == type.dtype && shape.size() == type.shape.size(),
           "the caller has checked each input's type and rank");
    for (size_t axis = 0; axis < shape.size(); ++axis)
      symbols.emplace(entry_.sizes[i][axis], shape[axis]);
  }
  Frame frame(graph_, std::move(symbols));
  frame.check(entry_.requirements);
  return frame.run(inputs);
}

}  // namespace tenon
