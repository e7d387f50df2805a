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

  /// Sets the origin of the nodes and requirements that follow.
  void set_origin(std::string origin) { origin_ = std::move(origin); }

  Value input(std::string name, TensorType type);
  void output(std::string name, Value value);
  Graph finish() &&;

  Value constant(Tensor tensor);
  /// A tensor of the given elements, which may depend on symbols.
  Value elements(DType dtype, const Integers& shape, Exprs values);
  Value scalar(const Expr& value) { return elements(value.type(), {}, {value}); }

  Values apply(const Op& op, const Values& inputs);
  /// For an operator with one output.
  Value operator()(const Op& op, const Values& inputs) { return apply(op, inputs).at(0); }

  using Body = std::function<Expr(const Exprs& at)>;
  using Term = std::function<Expr(const Exprs& at, const Exprs& over)>;
  Value compute(const Shape& shape, const Body& body);
  Value reduce(Reducer reducer, const Shape& shape, const Shape& extents, const Term& term);
  Expr load(Value value, const Exprs& indices) const;

  /// A condition that is provably false is a model error. One that is unknown is checked at run
  /// time, and from here on is a fact: dimensions required to be equal merge.
  void require(const Expr& condition, const Message& message);
  /// Requires something of the data: that `holds` is true at every position within `extents`.
  void require_everywhere(const Shape& extents, const Body& holds, const Message& message);

  /// Adds a node of another graph, on inputs of this one.
  Values copy(const Node& node, const Values& inputs);
  /// Adds a requirement of another graph over the same symbols.
  void copy(const Requirement& requirement);

  /// In terms of the symbols that have not merged into others.
  Expr resolve(const Expr& expr) const { return substitute(expr, merged_); }
  Exprs resolve(const Exprs& exprs) const;

  DType dtype(Value value) const { return graph_.type(value).dtype; }
  Shape shape(Value value) const { return resolve(graph_.type(value).shape); }
  TensorType type(Value value) const { return {dtype(value), shape(value)}; }
  int64_t rank(Value value) const { return std::ssize(graph_.type(value).shape); }
  /// The row-major elements of a constant or tracked tensor.
  std::optional<Exprs> contents(Value value) const;
  /// Null unless the value is a constant.
  const Tensor* as_constant(Value value) const;

 private:
  /// What is known of a value's elements.
  using Knowledge = std::variant<std::monostate, Tensor, Exprs>;

  Value add_value(TensorType type, Knowledge knowledge = {});
  Value add_formula(Formula formula);
  void add_assertion(Value flag, const Message& message);
  Values collapse(const Op& op, const Values& inputs, const Values& results, size_t node_count,
                  size_t value_count);
  std::optional<Exprs> track(const Formula& formula) const;
  Expr known_element(const Expr& access) const;
  void merge(const Expr& a, const Expr& b);

  Graph graph_;
  std::vector<Knowledge> knowledge_;
  std::string origin_;
  bool expanding_;
  Substitution merged_;
  std::unordered_set<Expr> required_;
};

}  // namespace tenon
