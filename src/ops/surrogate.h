#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// Returns its first input, but is differentiated as its second, which has the same type: a
/// straight-through estimator. With no second input, it is a stop-gradient.
struct Surrogate {
  static std::string_view name() { return "surrogate"; }
  static Attributes attributes() { return {}; }
  static Value define(Builder& b, const Values& inputs);
};

}  // namespace tenon::ops
