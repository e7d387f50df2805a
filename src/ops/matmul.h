#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// NumPy's `matmul`: leading axes broadcast, and a vector is a row on the left or a column on the
/// right.
struct MatMul {
  static std::string_view name() { return "matmul"; }
  static Attributes attributes() { return {}; }
  static Value define(Builder& b, const Values& inputs);
};

}  // namespace tenon::ops
