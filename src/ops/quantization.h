#pragma once

// Scales and zero points broadcast with what they describe.

#include "graph/builder.h"

namespace tenon::ops {

/// `x / scale + zero`, saturated. For integers, the quotient rounds to the nearest, and halves to
/// even. Inputs: x, the scale and, optionally, the zero point.
struct Quantize {
  DType to;
  /// The float type of the division.
  DType precision = DType::Float32;
  /// Only 8-bit floats heed it.
  bool saturate = true;

  static std::string_view name() { return "quantize"; }
  Attributes attributes() const {
    return {{"to", to_string(to)},
            {"precision", to_string(precision)},
            {"saturate", int64_t{saturate}}};
  }
  Value define(Builder& b, const Values& inputs) const;
};

/// `(x - zero) * scale`. Inputs: x, the scale and, optionally, the zero point.
struct Dequantize {
  DType to;

  static std::string_view name() { return "dequantize"; }
  Attributes attributes() const { return {{"to", to_string(to)}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// `x - zero`, as a `type`, for a `zero` of the type of `x`. It may be undefined, for 0.
Value centered(Builder& b, Value x, Value zero, DType type);

}  // namespace tenon::ops
