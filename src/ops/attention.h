#pragma once

// The building blocks of attention. Queries, keys and values are `[batch, heads, length, width]`.

#include "graph/builder.h"

namespace tenon::ops {

/// Rearranges `[batch, length, heads * width]` into `[batch, heads, length, width]`.
Value split_heads(Builder& b, Value x, const Expr& heads);
/// The inverse of `split_heads`.
Value merge_heads(Builder& b, Value x);

/// Grouped-query attention: maps `head`, one of `heads`, to the one of `fewer` heads that it
/// shares.
Expr shared_head(const Expr& head, const Expr& heads, const Expr& fewer);

/// The indices of one attention score.
struct ScorePosition {
  Expr batch;
  Expr head;
  Expr query;
  Expr key;

  Exprs indices() const { return {batch, head, query, key}; }
};

/// Returns `score` if `is_visible`, and otherwise minus infinity.
Expr hide_unless(const Expr& is_visible, const Expr& score);

struct AttentionOptions {
  /// The factor of the scores. The default is 1 / sqrt(width).
  std::optional<double> scale;
  /// A positive cap turns each score into `softcap * tanh(score / softcap)`.
  double softcap = 0;
  /// Masks or biases a score, after the cap. A query whose keys are all hidden gives zeros.
  std::function<Expr(const ScorePosition& at, const Expr& score)> mask;
  /// Optional attention sinks: for each head, the score of an extra key whose value is zero.
  Value sinks;
  bool softmax_in_float64 = false;
};

/// Attention's intermediate tensors, which are `[batch, heads, queries, keys]`, and its result.
struct AttentionStages {
  Value scaled;
  Value capped;
  Value masked;
  Value weights;
  Value result;
};

/// Checks that the operands fit each other, and returns the shape of the scores.
Shape score_shape(Builder& b, Value query, Value key, Value value);
/// Scaled dot-product attention. Keys and values may have fewer heads than queries.
AttentionStages attend(Builder& b, Value query, Value key, Value value,
                       const AttentionOptions& options);
/// Returns `scale`, or by default 1 / sqrt(width), as a scalar of type `dtype`.
Expr score_scale(DType dtype, std::optional<double> scale, const Expr& width);

/// Rotary position embedding (RoPE). Inputs: x, then cosines and sines `[batch, length, pairs]`,
/// whose first two axes may broadcast. The elements of a head after its pairs are unchanged.
struct Rotate {
  /// Whether a pair is two neighbours, and not one element from each half.
  bool interleaved;

  static std::string_view name() { return "rotate"; }
  Attributes attributes() const { return {{"interleaved", int64_t{interleaved}}}; }
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
