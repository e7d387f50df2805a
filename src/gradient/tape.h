#pragma once

// An adjoint is the gradient of the loss with respect to a value, and has that value's type. One
// that is undefined is zero.

#include <unordered_map>

#include "gradient/callees.h"

namespace tenon::gradient {

/// A node, on values of the graph being built.
struct Step {
  const Node& node;
  Values inputs;
  Values outputs;
  /// For each input, whether its adjoint is needed.
  std::vector<bool> wanted;
  /// For each input, whether it is known to hold no infinity or NaN.
  std::vector<bool> finite;
  /// Of the outputs. At least one is defined.
  Values adjoints;
  Callees& callees;
  /// Defined if the node is a call or holds one.
  Value log;

  Integers wanted_positions() const;
  /// A value for each input: `values` at `positions`, and elsewhere an undefined one.
  Values spread(const Integers& positions, const Values& values) const;
};

/// Copies a graph into a builder, as formulas, and can then follow it backward.
class Tape {
 public:
  /// With the `log` of an earlier run on the same inputs, the graph's calls are not made again.
  Tape(Builder& b, Callees& callees, const Graph& graph, const Values& inputs, Value log = {});

  const Values& outputs() const { return outputs_; }
  Value make_log() const;
  /// From the outputs' adjoints, those of the inputs that are `wanted`.
  /// It costs less to multiply by an input that is known to be `finite`.
  Values backward(const std::vector<bool>& wanted, const Values& adjoints,
                  const std::vector<bool>& finite = {});

 private:
  Values copies_of(const Values& values) const;
  const Node& as_differentiated(const Node& expanded) const;
  Values copy(const Node& expanded) const;
  std::vector<bool> find_active(const std::vector<bool>& wanted) const;
  std::vector<bool> find_finite(const std::vector<bool>& finite) const;

  Builder& b_;
  Callees& callees_;
  /// The operators that have rules of their own, on values of `graph_`, by their result's id. Each
  /// has only the inputs that its gradient reaches.
  std::unordered_map<int, Node> operators_;
  Graph graph_;
  /// By id in `graph_`.
  Values copies_;
  Values outputs_;
  /// For each node that makes calls, an object with its outputs and its log; and that log.
  Values records_;
  std::unordered_map<const Node*, Value> logs_;
};

inline bool has_adjoint(DType type) { return is_float(type) || type == DType::Object; }
/// Gives `b` the inputs of `graph`.
Values same_inputs(Builder& b, const Graph& graph);
Values captured(Builder& body, const Values& outer);
/// The same elements, with sizes spelt as those of `like`.
Value shaped_like(Builder& b, Value x, Value like);
Value zero_object(Builder& b);
Value add_objects(Builder& b, Value first, Value second);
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
Values through_call(Builder& b, const Step& step, const Invoke& call);
Values through_construct(Builder& b, const Step& step);
Values through_unpack(Builder& b, const Step& step);

}  // namespace tenon::gradient
