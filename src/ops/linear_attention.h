#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// Attention whose memory is a matrix for each head, which each token updates in turn. All but the
/// state are `[batch, heads, length, width]`, and those with fewer heads share them.
struct LinearAttention {
  Value query;
  Value key;
  Value value;
  /// `[batch, value heads, key width, value width]`
  Value state;
  /// If defined, the logarithm of what each row of the state keeps. Its width may be 1.
  Value decay;
  /// If defined, the state moves toward the value at this rate, whose width is 1.
  Value rate;
  std::optional<double> scale;
  bool keeps_states = false;
};

struct LinearAttentionResults {
  Value result;
  Value last_state;
  /// If they are kept, `[length, ...]`.
  Value states;
};

/// Builds a loop. The caller has checked the operands' shapes.
LinearAttentionResults attend_linearly(Builder& b, const LinearAttention& operands);

}  // namespace tenon::ops
