#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// Linear attention: each head's state is a matrix, which the tokens update one at a time. The
/// other operands are `[batch, heads, length, width]`. An operand with fewer heads shares them.
struct LinearAttention {
  Value query;
  Value key;
  Value value;
  /// The initial state, `[batch, value heads, key width, value width]`.
  Value state;
  /// Optional gate: the logarithm of each state row's decay factor. Its width may be 1.
  Value decay;
  /// Optional learning rate of the delta rule, which moves the state toward the value. Width 1.
  Value rate;
  std::optional<double> scale;
  bool keeps_states = false;
};

struct LinearAttentionResults {
  Value result;
  Value last_state;
  /// With `keeps_states`, the state after each token, `[length, ...]`.
  Value states;
};

/// Builds a loop. The caller has checked the operands' shapes.
LinearAttentionResults attend_linearly(Builder& b, const LinearAttention& operands);

}  // namespace tenon::ops
