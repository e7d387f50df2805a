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

/// Inputs: x `[N, C, ...]`, weights `[M, C / groups, ...]` and, optionally, a bias `[M]`.
struct Conv {
  Window window;
  int64_t groups = 1;

  static std::string_view name() { return "conv"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

enum class PoolKind : uint8_t {
  Max,
  Average,        ///< Of the input elements in the window.
  PaddedAverage,  ///< The padding counts, as zeros.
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

}  // namespace tenon::ops
