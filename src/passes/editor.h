#pragma once

#include <deque>
#include <unordered_map>

#include "graph/graph.h"

namespace tenon {

/// The constants that passes derive from weights. All of a module's graphs share them, so that the
/// artefact holds each once.
struct ConstantCache {
  struct Entry {
    /// The key holds the addresses of these tensors, so they are kept alive.
    std::vector<Tensor> sources;
    std::vector<Tensor> results;
  };

  std::unordered_map<std::string, Entry> known;
};

/// Changes a graph of formulas, a node at a time. New nodes come before the current one.
class Editor {
 public:
  /// Gives the formula that replaces the current one, or nothing to keep it.
  using Rule = std::function<std::optional<Formula>(Editor&, const Formula&)>;
  using Derive = std::function<std::vector<Tensor>(const Tensor&)>;

  /// What a replacement leaves unused is still in the result.
  static Graph run(Graph graph, ConstantCache& constant_cache, const Rule& rule);

  /// The value that the current formula makes.
  Value result() const { return result_; }
  /// The formula that makes what a load reads; else null.
  const Formula* producer(const Expr& access) const;
  const TensorType& type(const Expr& access) const { return graph_.types[access.source()]; }
  /// Whether all that `expr` loads is known at compile time.
  bool is_fixed(const Expr& expr) const;
  /// Whether a formula can be evaluated at compile time: it loads only fixed values, and has no
  /// symbols.
  bool is_fixed(const Formula& formula) const;

  /// Adds a node, and gives the load of its element at the formula's own axes.
  Expr add(const Formula& formula);
  /// Adds a node as `add` does, with the origins of the node that `access` reads.
  Expr add_in_place_of(const Expr& access, const Formula& formula);
  Expr add(const Tensor& tensor, const Exprs& indices);
  Value add(const Primitive& primitive, const Values& inputs);
  /// Computes `expr` in a tensor of its own, over the `axes` that it depends on, and gives its
  /// load.
  Expr hoist(const Exprs& axes, const Expr& expr);

  /// Computes a fixed formula.
  Tensor evaluate(const Formula& formula);
  /// Applies `derive` to the value of a fixed formula. The result is cached under `name`.
  std::vector<Tensor> derive(std::string_view name, const Formula& formula, const Derive& derive);
  /// Gives a constant if `expr` is fixed and has one value at all points of `axes`; else `expr`.
  Expr uniform(const Exprs& axes, const Expr& expr);

 private:
  Editor(Graph graph, ConstantCache& constant_cache);

  void append(Node node);
  const Tensor& constant(int id);

  Graph graph_;
  ConstantCache& constant_cache_;
  std::deque<Node> nodes_;
  Origin origin_;
  Value result_;
  // By value id.
  std::vector<const Node*> producers_;
  std::vector<bool> is_fixed_;
  std::unordered_map<int, Tensor> evaluated_;
};

/// The elements of a float32 tensor that a `Derive` is given. Unlike a weight in a file, it is
/// aligned.
std::span<const float> floats_of(const Tensor& tensor);

/// The members of `axes` that `expr` depends on.
Exprs axes_of(const Expr& expr, const Exprs& axes);

/// A contraction's plain operands by their roles: the weights are the fixed one, or else `rhs`.
struct DataAndWeights {
  Expr data;
  Expr weights;
  /// Whether some axis of the result belongs to the weights alone. A depthwise window has none.
  bool has_columns;
};

/// Gives nothing unless the formula is a contraction that multiplies its operands as they are
/// stored.
std::optional<DataAndWeights> split_weights(const Editor& editor, const Formula& formula);

}  // namespace tenon
