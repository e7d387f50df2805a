#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// Transposed convolution: input element `i` adds to result element `i * stride + tap * dilation -
/// before`, for each filter tap. Inputs: x `[N, C, ...]` and weights `[C, M / groups, ...]`. Each
/// list has an entry for each spatial axis.
struct ConvTranspose {
  Integers strides;
  Integers dilations;
  Exprs before;
  Shape size;
  int64_t groups = 1;

  static std::string_view name() { return "conv_transpose"; }
  Attributes attributes() const {
    return {{"strides", strides},
            {"dilations", dilations},
            {"before", before},
            {"size", size},
            {"groups", groups}};
  }
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
