#pragma once

// The tape of reverse-mode differentiation. A value's adjoint is the gradient of the loss with
// respect to it, and has its type. An undefined adjoint stands for zero.

#include <unordered_map>

#include "gradient/callees.h"

namespace tenon::gradient {

/// One node of the backward pass, with its inputs and outputs as values of the graph being built.
struct Step {
  const Node& node;
  Values inputs;
  Values outputs;
  /// For each input, whether its adjoint is needed.
  std::vector<bool> wanted;
  /// For each input, whether it is known to hold no infinity or NaN.
  std::vector<bool> finite;
  /// The adjoints of the outputs. At least one is defined.
  Values adjoints;
  Callees& callees;
  /// The node's log (see callees.h), which is defined if the node is a call or holds one.
  Value log;

  Integers wanted_positions() const;
  /// Returns a value for each input: `values` at `positions`, and undefined values elsewhere.
  Values spread(const Integers& positions, const Values& values) const;
};

/// Copies a graph into a builder as formulas (the forward pass), and can then add its backward
/// pass.
class Tape {
 public:
  /// With the `log` of an earlier run on the same inputs, the graph's calls are not made again.
  Tape(Builder& b, Callees& callees, const Graph& graph, const Values& inputs, Value log = {});

  const Values& outputs() const { return outputs_; }
  Value make_log() const;
  /// Computes the adjoints of the `wanted` inputs from the outputs' `adjoints`. Multiplying by an
  /// input that is known to be `finite` costs less.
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
  /// The builder's copy of each value of `graph_`, by id.
  Values copies_;
  Values outputs_;
  /// For each node that makes calls, an object that holds its outputs and log, and the log alone.
  Values records_;
  std::unordered_map<const Node*, Value> logs_;
};

inline bool has_adjoint(DType type) { return is_float(type) || type == DType::Object; }
/// Gives `b` the inputs of `graph`.
Values same_inputs(Builder& b, const Graph& graph);
Values captured(Builder& body, const Values& outer);
/// Returns `x` with its sizes expressed as those of `like`, which are equal at run time.
Value shaped_like(Builder& b, Value x, Value like);
Value zero_object(Builder& b);
Value add_objects(Builder& b, Value first, Value second);
Value or_zeros(Builder& b, Value adjoint, Value like);
Value add_adjoints(Builder& b, Value first, Value second);

// Each `through_` function returns a step's contributions to the adjoints of its inputs.

/// Whether an operator has an explicit rule. Most are differentiated through their formulas.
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
