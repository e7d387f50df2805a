#pragma once

// The parts of attention. Queries, keys and values are `[batch, heads, length, width]`.

#include "graph/builder.h"

namespace tenon::ops {

/// From `[batch, length, heads * width]`.
Value split_heads(Builder& b, Value x, const Expr& heads);
/// The inverse of `split_heads`.
Value merge_heads(Builder& b, Value x);

/// Which of `fewer` heads serves `head`, one of `heads`. Neighbours share.
Expr shared_head(const Expr& head, const Expr& heads, const Expr& fewer);

/// Where a score stands.
struct ScorePosition {
  Expr batch;
  Expr head;
  Expr query;
  Expr key;

  Exprs indices() const { return {batch, head, query, key}; }
};

/// `score` if `is_visible`, and else minus infinity.
Expr hide_unless(const Expr& is_visible, const Expr& score);

struct AttentionOptions {
  /// By default, 1 / sqrt(width).
  std::optional<double> scale;
  /// If positive, scores are squeezed to lie within it.
  double softcap = 0;
  /// Changes a score, after the cap. A query that is left no key gets zeros.
  std::function<Expr(const ScorePosition& at, const Expr& score)> mask;
  /// If defined, a score for each head, of one more key whose value is zero.
  Value sinks;
  bool softmax_in_float64 = false;
};

/// All but `result` are `[batch, heads, queries, keys]`.
struct AttentionStages {
  Value scaled;
  Value capped;
  Value masked;
  Value weights;
  Value result;
};

/// The shape of the scores, with what attention requires of its operands.
Shape score_shape(Builder& b, Value query, Value key, Value value);
/// Scaled dot-product attention. Keys and values may have fewer heads than queries.
AttentionStages attend(Builder& b, Value query, Value key, Value value,
                       const AttentionOptions& options);
/// The factor of the scores, as a scalar of type `dtype`.
Expr score_scale(DType dtype, std::optional<double> scale, const Expr& width);

/// Rotary position embedding. Inputs: x, then cosines and sines `[batch, length, pairs]`, whose
/// first two axes may broadcast. What follows the pairs in each head stays as it is.
struct Rotate {
  /// Whether a pair is two neighbours, and not one element from each half.
  bool interleaved;

  static std::string_view name() { return "rotate"; }
  Attributes attributes() const { return {{"interleaved", int64_t{interleaved}}}; }
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
