#pragma once

#include "graph/builder.h"

namespace tenon::ops {

struct Suppression {
  /// A box is its centre and then its sizes, or else two opposite corners.
  bool is_centered;
  /// An int64 scalar: the most boxes to keep for one class of one image.
  Value quota;
  /// A box goes if its intersection over union with a better one that stays is above this.
  Expr overlap_threshold;
  /// If defined, a scalar: a box goes unless its score is above it.
  Value score_threshold;
};

/// Takes `boxes[images, n, 4]` and `scores[images, classes, n]`, and gives a row of image, class
/// and box for each that is kept, by falling score within a class. No operator's `define` may call
/// it.
Value non_max_suppression(Builder& b, Value boxes, Value scores, const Suppression& options);

}  // namespace tenon::ops
