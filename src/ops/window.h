#pragma once

// Convolution and pooling. The first two axes are batch and channel, and the rest are spatial.

#include "graph/builder.h"

namespace tenon::ops {

/// A sliding window's steps and padding. Each field has an entry for each spatial axis.
struct Window {
  Integers strides;
  Integers dilations;
  Exprs before;
  Exprs after;

  Attributes attributes() const {
    return {{"strides", strides}, {"dilations", dilations}, {"before", before}, {"after", after}};
  }
};

/// The number of positions of a window of `size` along each spatial axis of `x`.
Shape count_windows(Builder& b, Value x, const Window& window, const Shape& size);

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
  Average,        ///< Divides by the number of input elements in the window.
  PaddedAverage,  ///< Counts the padding too, as zeros.
  Sum,
};

struct Pool {
  PoolKind kind;
  Integers size;
  Window window;
  /// ONNX's `ceil_mode`: adds a last, overhanging window, unless it would start in the end padding.
  bool round_up = false;

  std::string_view name() const;
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

/// The int64 position in the flattened input of each window's first maximum, or -1 if the window
/// holds only padding. Inputs: x, and the result of `pool`.
struct MaxPoolPositions {
  Pool pool;
  /// Whether the spatial axes are flattened with the first running fastest.
  bool column_major = false;

  static std::string_view name() { return "max_pool_positions"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
