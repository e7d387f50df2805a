#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// Gives its first input. To differentiation it is its second input, which has the same type, as in
/// a straight-through estimator. With no second input it is a constant: a stop-gradient.
struct Surrogate {
  static std::string_view name() { return "surrogate"; }
  static Attributes attributes() { return {}; }
  static Value define(Builder& b, const Values& inputs);
};

}  // namespace tenon::ops
