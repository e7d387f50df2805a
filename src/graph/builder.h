#pragma once

#include <functional>
#include <unordered_set>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "graph/graph.h"

namespace tenon {

/// Builds a graph, inferring each node's type as it is added.
///
/// The elements of small tensors are tracked as expressions. A node whose elements are all known
/// becomes a constant, or a formula that loads nothing, so arithmetic on shapes leaves no trace.
class Builder {
 public:
  enum class Operators : uint8_t {
    Keep,    ///< An operator stays one node.
    Expand,  ///< An operator is replaced by the formulas that define it.
  };

  explicit Builder(Operators operators = Operators::Keep)
      : expanding_(operators == Operators::Expand) {}

  /// A builder for the body of a node that will be added to `outer`.
  static Builder inside(Builder& outer);

  /// Sets the origin of the nodes and requirements that follow.
  void set_origin(Origin origin) { origin_ = std::move(origin); }

  Value input(std::string name, TensorType type, Part part = Part::Tensor);
  void output(std::string name, Value value, Part part = Part::Tensor);
  /// Records the model's name for a value.
  void name(NamedValue named) { graph_.named.push_back(std::move(named)); }
  Graph finish() &&;

  /// Makes a value of the enclosing builder usable in this body. Unless it is known at compile
  /// time, it becomes an input, after all those that `input` adds.
  Value capture(Value outer);
  /// The values around the body that have become its inputs.
  const Values& captured() const { return captured_; }
  /// Whether `expr` has the same meaning around the body, as it uses no symbol bound within.
  bool is_known_outside(const Expr& expr) const;

  Value constant(Tensor tensor);
  /// A tensor of the given elements, which may depend on symbols.
  Value elements(DType dtype, const Integers& shape, Exprs values);
  Value scalar(const Expr& value) { return elements(value.type(), {}, {value}); }

  Values apply(const Op& op, const Values& inputs);
  /// Applies an operator that has one output.
  Value operator()(const Op& op, const Values& inputs) { return apply(op, inputs).at(0); }

  using Body = std::function<Expr(const Exprs& at)>;
  using Term = std::function<Expr(const Exprs& at, const Exprs& over)>;
  /// Adds the formula `result[at] = body(at)`.
  Value compute(const Shape& shape, const Body& body);
  /// Adds the formula that reduces `term(at, over)` for all `over` within `extents`.
  Value reduce(Reducer reducer, const Shape& shape, const Shape& extents, const Term& term);
  Expr load(Value value, const Exprs& indices) const;
  Value primitive(Primitive primitive, const Values& inputs);

  // The next four functions bind symbols, which must be made only once, so no operator's `define`
  // may call them.

  /// The elements of a small tensor of fixed shape: symbols, unless they are known already.
  Exprs read(Value value);
  /// Reads integers as indices. Values too large to be sizes or positions are clamped.
  Exprs read_indices(Value value);
  /// Reads integers as new size symbols. A negative value stops the run.
  Shape read_sizes(Value value);
  /// Adds a node that the host program runs itself, such as an If, and makes its outputs.
  Values control(Node node);

  /// A condition that is provably false is a model error. One that is unknown is checked at run
  /// time, and from here on is a fact: dimensions required to be equal merge.
  void require(const Expr& condition, const Message& message);
  /// Requires something of the data: that `holds` is true at every position within `extents`.
  void require_everywhere(const Shape& extents, const Body& holds, const Message& message);

  /// Adds a node of another graph, on inputs of this one.
  Values copy(const Node& node, const Values& inputs);
  /// Adds a requirement of another graph over the same symbols.
  void copy(const Requirement& requirement);

  /// Rewrites `expr` with each symbol that was found equal to another replaced by that one.
  Expr resolve(const Expr& expr) const { return substitute(expr, merged_); }
  Exprs resolve(const Exprs& exprs) const;

  DType dtype(Value value) const { return graph_.type(value).dtype; }
  Shape shape(Value value) const { return resolve(graph_.type(value).shape); }
  TensorType type(Value value) const { return {dtype(value), shape(value)}; }
  int64_t rank(Value value) const { return std::ssize(graph_.type(value).shape); }
  /// The row-major elements of a constant or tracked tensor.
  std::optional<Exprs> contents(Value value) const;
  /// The node that makes the value; null for an input. The pointer is valid until a node is added.
  const Node* producer(Value value) const;
  /// The value's tensor, if it is a constant; else null.
  const Tensor* as_constant(Value value) const;

 private:
  /// What is known of a value's elements.
  using Knowledge = std::variant<std::monostate, Tensor, Exprs>;

  Value add_value(TensorType type, Knowledge knowledge = {});
  void limit_size(const Formula& formula);
  Value add_formula(Formula formula);
  void add_assertion(Value flag, const Message& message);
  Values collapse(const Op& op, const Values& inputs, const Values& results, size_t node_count,
                  size_t value_count);
  std::optional<Exprs> track(const Formula& formula) const;
  Expr known_element(const Expr& access) const;
  void merge(const Expr& a, const Expr& b);
  Exprs bind_elements(Value value, const std::function<Expr()>& new_symbol);

  Graph graph_;
  std::vector<Knowledge> knowledge_;
  Origin origin_;
  bool expanding_;
  Substitution merged_;
  std::unordered_set<Expr> required_;
  /// The symbols that the inputs' types use.
  std::unordered_set<Expr> entry_symbols_;
  /// By value id, what `read` and `read_indices` have given.
  std::unordered_map<int, Exprs> elements_read_;
  std::unordered_map<int, Exprs> indices_read_;

  // Only a body's builder uses these.
  Builder* outer_ = nullptr;
  /// A variable that is older than every symbol bound within the body.
  Expr first_symbol_;
  Values captured_;
  std::vector<Port> capture_ports_;
};

}  // namespace tenon
