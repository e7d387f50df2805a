#pragma once

// Operators that choose each element by comparing its position with an index.

#include "graph/builder.h"

namespace tenon::ops {

/// Inputs: int64 indices, and the vector `[off, on]`. The result has a new `axis` of size `depth`,
/// which holds `on` at the index and `off` elsewhere.
struct OneHot {
  int64_t axis;
  Expr depth;
  /// Whether a negative index counts from the end.
  bool wraps = true;

  static std::string_view name() { return "one_hot"; }
  Attributes attributes() const {
    return {{"axis", axis}, {"depth", depth}, {"wraps", int64_t{wraps}}};
  }
  Value define(Builder& b, const Values& inputs) const;
};

/// Keeps the upper or lower triangle of each matrix, and zeroes the rest. The triangle's edge is
/// the diagonal that lies `offset` columns to the right of the main one.
struct Triangle {
  bool upper;
  Expr offset;

  std::string_view name() const { return upper ? "upper_triangle" : "lower_triangle"; }
  Attributes attributes() const { return {{"offset", offset}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// Inputs: data, and a length for each position along `batch_axis`. Reverses that many elements at
/// the start of `time_axis`.
struct ReverseSequence {
  int64_t batch_axis;
  int64_t time_axis;

  static std::string_view name() { return "reverse_sequence"; }
  Attributes attributes() const { return {{"batch_axis", batch_axis}, {"time_axis", time_axis}}; }
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
