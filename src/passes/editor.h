#pragma once

#include <deque>
#include <unordered_map>

#include "graph/graph.h"

namespace tenon {

/// The constants that passes derive from weights. All of a module's graphs share them, so that the
/// artefact holds each once.
struct ConstantCache {
  struct Entry {
    /// Held so that their identities stay their own.
    std::vector<Tensor> sources;
    std::vector<Tensor> results;
  };

  std::unordered_map<std::string, Entry> known;
};

/// Changes a graph of formulas, a node at a time. What it adds comes before the node in hand.
class Editor {
 public:
  /// Gives the formula to take the place of the one in hand, if any.
  using Rule = std::function<std::optional<Formula>(Editor&, const Formula&)>;
  using Derive = std::function<std::vector<Tensor>(const Tensor&)>;

  /// What a replacement leaves unused is still in the result.
  static Graph run(Graph graph, ConstantCache& constant_cache, const Rule& rule);

  /// The formula that makes what a load reads; else null.
  const Formula* producer(const Expr& access) const;
  const TensorType& type(const Expr& access) const { return graph_.types[access.source()]; }
  /// Whether all that `expr` loads is known at compile time.
  bool is_fixed(const Expr& expr) const;
  /// The same, and it has no symbols.
  bool is_fixed(const Formula& formula) const;

  /// Adds a node, and gives the load of its element at the formula's own axes.
  Expr add(const Formula& formula);
  /// The same, for a formula that takes the place of what `access` reads, and so has its origins.
  Expr add_in_place_of(const Expr& access, const Formula& formula);
  Expr add(const Tensor& tensor, const Exprs& indices);
  /// `expr`, from a tensor of its own over those of `axes` that it depends on.
  Expr hoist(const Exprs& axes, const Expr& expr);

  /// Of a fixed formula.
  Tensor evaluate(const Formula& formula);
  /// What `derive`, which goes by `name`, makes of that.
  std::vector<Tensor> derive(std::string_view name, const Formula& formula, const Derive& derive);
  /// A constant, if `expr` is fixed and the same all over `axes`; else `expr`.
  Expr uniform(const Exprs& axes, const Expr& expr);

 private:
  Editor(Graph graph, ConstantCache& constant_cache);

  void append(Node node);
  const Tensor& constant(int id);

  Graph graph_;
  ConstantCache& constant_cache_;
  std::deque<Node> nodes_;
  Origin origin_;
  // By value id.
  std::vector<const Node*> producers_;
  std::vector<bool> is_fixed_;
  std::unordered_map<int, Tensor> evaluated_;
};

/// The elements of a float32 tensor that a `Derive` is given. Unlike a weight, that is aligned.
std::span<const float> floats_of(const Tensor& tensor);

/// Those of `axes` that `expr` depends on.
Exprs axes_of(const Expr& expr, const Exprs& axes);

/// A contraction's two views, with the fixed one, or else the second, as its weights.
struct Product {
  Expr data;
  Expr weights;
  /// Whether some axis of the result belongs to the weights alone. A depthwise window has none.
  bool has_columns;
};

/// If the formula is a contraction whose factors are plain views.
std::optional<Product> as_product(const Editor& editor, const Formula& formula);

}  // namespace tenon
