#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// The logarithm of a float32 to the base 2, which is exact at each power of 2.
struct BinaryLogarithm {
  static std::string_view name() { return "log2"; }
  static Attributes attributes() { return {}; }
  static Value define(Builder& b, const Values& inputs);
};

}  // namespace tenon::ops
