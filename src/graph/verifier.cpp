#include "graph/verifier.h"

#include <unordered_set>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "graph/entropy.h"
#include "graph/thread_count.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

class Verifier {
 public:
  /// `symbols` are bound around the graph.
  Verifier(const Graph& graph, const std::vector<Function>& functions,
           std::unordered_set<Expr> symbols)
      : graph_(graph),
        functions_(functions),
        defined_(graph.types.size()),
        symbols_(std::move(symbols)) {}

  void run() {
    for (const Port& input : graph_.inputs) define(input.value);
    for (const Node& node : graph_.nodes) {
      try {
        check(node);
      } catch (const Error& error) {
        throw error.within(node.origin);
      }
    }
    for (const Requirement& requirement : graph_.requirements) {
      ensure(requirement.condition.type() == DType::Bool, "a requirement is a condition");
      check_bound(variables_in({requirement.condition}));
    }
    for (const Port& output : graph_.outputs) use(output.value);
  }

 private:
  void check(const Node& node) {
    for (const Value input : node.inputs) use(input);
    if (const auto* branch = node.as<If>()) check_bound(variables_in({branch->condition}));
    if (const auto* loop = node.as<Loop>()) check_bound(variables_in({loop->limit}));
    for (const Expr& symbol : node.binds)
      ensure(symbols_.insert(symbol).second, "a symbol is bound once");
    for (const Value output : node.outputs) define(output);
    if (const auto* tensor = node.as<Tensor>()) {
      check_result(node, {tensor->dtype(), to_exprs(tensor->shape())});
    } else if (const auto* formula = node.as<Formula>()) {
      check_result(node, formula->type());
      check_bound(formula->symbols());
      for (const Expr& access : loads_in(formula->body)) check_load(node, access);
    } else if (const auto* primitive = node.as<Primitive>()) {
      check_result(node, primitive->result);
      check_bound(primitive->symbols());
    } else if (node.as<Assertion>() != nullptr) {
      ensure(node.inputs.size() == 1 && graph_.type(node.inputs[0]) == TensorType{DType::Bool, {}},
             "an assertion reads one boolean");
    } else if (const auto* call = node.as<Invoke>()) {
      const Graph& callee = functions_.at(call->function).graph;
      ensure(fit(node.inputs, callee.inputs) && fit(node.outputs, callee.outputs),
             "a call has its function's types and ranks");
    } else if (const auto* external = node.as<External>()) {
      check_bound(variables_in(external->sizes));
    } else if (node.as<Unpack>() != nullptr) {
      ensure(graph_.type(node.inputs.at(0)).dtype == DType::Object, "only objects are unpacked");
    } else if (!node.bodies.empty()) {
      check_bodies(node);
    }
  }

  bool fit(const Values& values, const std::vector<Port>& ports) const {
    return std::ranges::equal(values, ports, [&](Value value, const Port& port) {
      const TensorType& type = graph_.type(value);
      return type.dtype == port.type.dtype && type.shape.size() == port.type.shape.size();
    });
  }

  void check_bodies(const Node& node) const {
    size_t inputs = 0;
    for (const auto& body : node.bodies) {
      ensure(body->outputs.size() == node.outputs.size(), "a body has its node's outputs");
      inputs += body->inputs.size();
      std::unordered_set<Expr> visible = symbols_;
      if (const auto* loop = node.as<Loop>()) visible.insert(loop->counter);
      Verifier(*body, functions_, std::move(visible)).run();
    }
    ensure(inputs == node.inputs.size(), "a node has its bodies' inputs");
  }

  /// Symbolic sizes may be written with symbols that were found equal later, so only constants
  /// count.
  void check_result(const Node& node, const TensorType& made) const {
    ensure(node.outputs.size() == 1, "a constant or formula has one output");
    const TensorType& stated = graph_.type(node.outputs[0]);
    const auto may_agree = [](const Expr& a, const Expr& b) { return !equal(a, b).is_false(); };
    ensure(made.dtype == stated.dtype && std::ranges::equal(made.shape, stated.shape, may_agree),
           "a node makes a value of the stated type");
  }

  void check_load(const Node& node, const Expr& access) const {
    ensure(contains(node.inputs, Value{access.source()}), "a formula loads only its inputs");
    const TensorType& source = graph_.types[access.source()];
    ensure(source.dtype == access.type() && source.shape.size() == access.operands().size(),
           "a load has its source's type and rank");
  }

  void check_bound(const Exprs& variables) const {
    for (const Expr& symbol : variables) ensure(symbols_.contains(symbol), "each symbol is bound");
  }

  void use(Value value) const {
    ensure(exists(value) && defined_[value.id], "a value is defined before it is used");
  }

  void define(Value value) {
    ensure(exists(value) && !defined_[value.id], "a value is defined once");
    defined_[value.id] = true;
    check_bound(variables_in(graph_.type(value).shape));
  }

  bool exists(Value value) const { return value.defined() && value.id < std::ssize(defined_); }

  const Graph& graph_;
  const std::vector<Function>& functions_;
  std::vector<bool> defined_;
  std::unordered_set<Expr> symbols_;
};

}  // namespace

void verify(const Graph& graph, const std::vector<Function>& functions) {
  std::unordered_set<Expr> symbols{run_number(), run_entropy(), thread_count()};
  for (const Port& input : graph.inputs) {
    for (const Expr& size : input.type.shape) {
      ensure(size.is_constant() || size.is(Kind::Variable), "an input's size is plain");
      symbols.insert(size);
    }
  }
  Verifier(graph, functions, std::move(symbols)).run();
}

}  // namespace tenon
