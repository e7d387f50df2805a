#pragma once

// Operators that slide a window over the axes after the first two: batch and channel.

#include "graph/builder.h"

namespace tenon::ops {

/// Each field has an entry for each spatial axis.
struct Window {
  Integers strides;
  Integers dilations;
  Exprs before;
  Exprs after;

  Attributes attributes() const {
    return {{"strides", strides}, {"dilations", dilations}, {"before", before}, {"after", after}};
  }
};

/// How often a window of `size` stops along each spatial axis of `x`.
Shape count_stops(Builder& b, Value x, const Window& window, const Shape& size);

/// Inputs: x `[N, C, ...]`, weights `[M, C / groups, ...]` and, optionally, a bias `[M]`.
struct Conv {
  Window window;
  int64_t groups = 1;

  static std::string_view name() { return "conv"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

/// Adds an element of `bias` to each channel.
Value add_bias(Builder& b, Value x, Value bias);

enum class PoolKind : uint8_t {
  Max,
  Average,        ///< Of the input elements in the window.
  PaddedAverage,  ///< The padding counts, as zeros.
  Sum,
};

struct Pool {
  PoolKind kind;
  Integers size;
  Window window;
  /// Adds a last window that overhangs the padding, if it starts before the padding at the end.
  bool round_up = false;

  std::string_view name() const;
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

/// Where the first largest element of each window lies in the flattened input, as int64, or -1 if
/// the window holds only padding. Inputs: x, and the result of `pool`.
struct MaxPoolPositions {
  Pool pool;
  /// Whether the spatial axes are flattened with the first running fastest.
  bool column_major = false;

  static std::string_view name() { return "max_pool_positions"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
