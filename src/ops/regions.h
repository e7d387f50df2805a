#pragma once

// Region-of-interest pooling. Inputs: x `[N, C, H, W]`, boxes `[R, 4]` as left, top, right and
// bottom, and each box's integer image number `[R]`. The result is `[R, C, size...]`.

#include "graph/builder.h"

namespace tenon::ops {

/// Pools bilinear samples on a grid within each bin.
struct RoiAlign {
  /// `Sum` averages. `Max` takes the largest of the samples' weighted neighbours.
  Reducer reducer;
  Integers size;
  double scale;
  /// Whether coordinates start at the first pixel's corner. If not, a box spans at least one pixel.
  bool half_pixel;
  /// The samples along each side of a bin. 0 means about one for each pixel.
  int64_t samples;
  /// For each axis, an upper bound on the samples of a bin that affect its result.
  Exprs most_samples = {};

  static std::string_view name() { return "roi_align"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;

  /// Sets `most_samples`. It may bind symbols.
  void bound_samples(Builder& b, const Values& inputs);
};

/// Takes the largest pixel in each bin, or 0 for an empty bin. Box corners are rounded to integers,
/// and both ends are inclusive.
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
