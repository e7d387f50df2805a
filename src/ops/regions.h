#pragma once

// Operators that pool boxes of images to one size. Inputs: x `[N, C, H, W]`, boxes `[R, 4]` as
// left, top, right and bottom, and the integer `[R]` that says which image each box is in. The
// result is `[R, C, size...]`.

#include "graph/builder.h"

namespace tenon::ops {

/// Pools bilinear samples on a grid within each bin.
struct RoiAlign {
  /// `Sum` averages. `Max` takes the largest of the samples' weighted neighbours.
  Reducer reducer;
  Integers size;
  double scale;
  /// Whether boxes count from the corner of the first pixel. If not, none is smaller than a pixel.
  bool half_pixel;
  /// Along each side of a bin. With 0, a box has about one for each pixel.
  int64_t samples;
  /// For each axis, a bound on the samples of a bin that matter: see `bound_samples`.
  Exprs most_samples = {};

  static std::string_view name() { return "roi_align"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;

  /// Sets `most_samples`. It may bind symbols.
  void bound_samples(Builder& b, const Values& inputs);
};

/// The largest pixel in each bin, or 0 if there is none. Boxes are rounded to whole pixels, and
/// include both ends.
struct MaxRoiPool {
  Integers size;
  double scale;
  /// For each axis, a bound on the pixels of a bin.
  Exprs most_pixels = {};

  static std::string_view name() { return "max_roi_pool"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;

  /// Sets `most_pixels`. It binds symbols.
  void bound_pixels(Builder& b, const Values& inputs);
};

}  // namespace tenon::ops
