#pragma once

// Operators that put the elements of windows back into an image.

#include "ops/window.h"

namespace tenon::ops {

/// Adds up the windows in x `[N, C * taps, stops]`, to give `[N, C, image...]`.
struct FoldWindows {
  Shape image;
  Shape size;
  Window window;

  static std::string_view name() { return "fold_windows"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

/// Zeros of `shape`, with each element of `x` at the row-major position that `positions` gives. Of
/// several, the last counts.
Value unpool(Builder& b, Value x, Value positions, const Shape& shape);

}  // namespace tenon::ops
