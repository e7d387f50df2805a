#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// The base-2 logarithm of a float32. It is exact at every power of 2.
struct BinaryLogarithm {
  static std::string_view name() { return "log2"; }
  static Attributes attributes() { return {}; }
  static Value define(Builder& b, const Values& inputs);
};

}  // namespace tenon::ops
