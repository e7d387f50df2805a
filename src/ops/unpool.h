#pragma once

// Operators that put the elements of windows back into an image.

#include "ops/window.h"

namespace tenon::ops {

/// col2im: sums the overlapping windows in x `[N, C * taps, windows]`, to give `[N, C, image...]`.
struct FoldWindows {
  Shape image;
  Shape size;
  Window window;

  static std::string_view name() { return "fold_windows"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

/// Scatters each element of `x` into zeros of `shape`, at the row-major position that `positions`
/// gives. Where positions repeat, the last element wins.
Value unpool(Builder& b, Value x, Value positions, const Shape& shape);

}  // namespace tenon::ops
