#pragma once

#include "graph/builder.h"

namespace tenon::ops {

struct Suppression {
  /// Whether a box is a centre and sizes, rather than two opposite corners.
  bool is_centered;
  /// An int64 scalar: the most boxes to keep for one class of one image.
  Value quota;
  /// A box is dropped if its intersection over union with a better, kept box exceeds this.
  Expr overlap_threshold;
  /// An optional scalar: a box is dropped unless its score exceeds it.
  Value score_threshold;
};

/// Greedy non-maximum suppression of `boxes[images, n, 4]` by `scores[images, classes, n]`. Returns
/// a row (image, class, box) for each kept box, by descending score within a class. It binds
/// symbols, so no operator's `define` may call it.
Value non_max_suppression(Builder& b, Value boxes, Value scores, const Suppression& options);

}  // namespace tenon::ops
