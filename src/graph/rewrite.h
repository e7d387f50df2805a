#pragma once

#include "graph/builder.h"

namespace tenon {

/// Builds a graph anew from an old one.
class Rewriter {
 public:
  /// Gives a node's outputs in the new graph, or nothing to have the node copied.
  using Rule = std::function<std::optional<Values>(Rewriter&, const Node&)>;

  /// Offers each node to `rule`, in order. What a replacement leaves unused is still in the result.
  static Graph run(const Graph& graph, const Rule& rule,
                   Builder::Operators operators = Builder::Operators::Keep);

  const Uses& old_uses() const { return uses_; }
  Builder& builder() { return builder_; }
  /// What a value of the old graph has become.
  Value operator[](Value old) const { return values_[old.id]; }
  Values operator[](const Values& old) const;

 private:
  Rewriter(const Graph& graph, Builder::Operators operators);

  Uses uses_;
  Builder builder_;
  Values values_;
};

/// The same graph in constants, formulas and assertions alone.
Graph expand_operators(const Graph& graph);

}  // namespace tenon
