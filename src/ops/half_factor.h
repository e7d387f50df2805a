#pragma once

#include "ops/broadcast.h"

namespace tenon::ops {

/// Gives its float32 input, which is a factor of a product that the model declares as float16. So a
/// target may round it to float16. `round_float16_operands` decides.
struct HalfFactor {
  static std::string_view name() { return "half_factor"; }
  static Attributes attributes() { return {}; }
  static Value define(Builder& b, const Values& inputs) {
    return map_elements(b, inputs, [](const Exprs& x) { return x[0]; });
  }
};

}  // namespace tenon::ops
