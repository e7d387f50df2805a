#pragma once

// An adjoint is the gradient of the loss with respect to a value, and has that value's type. One
// that is undefined is zero.

#include <unordered_map>

#include "graph/builder.h"

namespace tenon::gradient {

/// A node, on values of the graph being built.
struct Step {
  const Node& node;
  Values inputs;
  Values outputs;
  /// For each input, whether its adjoint is needed.
  std::vector<bool> wanted;
  /// Of the outputs. At least one is defined.
  Values adjoints;
};

/// Copies a graph into a builder, as formulas, and can then follow it backward.
class Tape {
 public:
  Tape(Builder& b, const Graph& graph, const Values& inputs);

  const Values& outputs() const { return outputs_; }
  /// From the outputs' adjoints, those of the inputs that are `wanted`.
  Values backward(const std::vector<bool>& wanted, const Values& adjoints);

 private:
  Values copies_of(const Values& values) const;
  std::vector<bool> find_active(const std::vector<bool>& wanted) const;

  Builder& b_;
  /// The operators that have rules of their own, on values of `graph_`, by their result's id.
  std::unordered_map<int, Node> operators_;
  Graph graph_;
  /// By id in `graph_`.
  Values copies_;
  Values outputs_;
};

Value or_zeros(Builder& b, Value adjoint, Value like);
Value add_adjoints(Builder& b, Value first, Value second);

// Each gives what a step adds to the adjoints of its inputs.

/// Most operators need no rule, since their formulas serve.
bool has_rule(const Op& op);
Values through_operator(Builder& b, const Step& step, const Op& op);
Values through_primitive(Builder& b, const Step& step, const Primitive& primitive);
Values through_formula(Builder& b, const Step& step, const Formula& formula);
Values through_if(Builder& b, const Step& step, const If& branch);
Values through_loop(Builder& b, const Step& step, const Loop& loop);

}  // namespace tenon::gradient
