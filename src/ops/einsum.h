#pragma once

#include <string>

#include "graph/builder.h"

namespace tenon::ops {

/// NumPy's `einsum`. It contracts two operands at a time, in a greedily chosen order.
struct Einsum {
  std::string equation;

  static std::string_view name() { return "einsum"; }
  Attributes attributes() const { return {{"equation", std::string_view(equation)}}; }
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
