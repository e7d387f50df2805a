#pragma once

// Affine quantisation. Scales and zero points broadcast against the data.

#include "graph/builder.h"

namespace tenon::ops {

/// Computes `x / scale + zero`, saturated. For an integer type, the quotient rounds to nearest,
/// with ties to even. Inputs: x, the scale and, optionally, the zero point.
struct Quantize {
  DType to;
  /// The float type of the division.
  DType precision = DType::Float32;
  /// Whether 8-bit floats saturate on overflow. Other types ignore this.
  bool saturate = true;

  static std::string_view name() { return "quantize"; }
  Attributes attributes() const {
    return {{"to", to_string(to)},
            {"precision", to_string(precision)},
            {"saturate", int64_t{saturate}}};
  }
  Value define(Builder& b, const Values& inputs) const;
};

/// Computes `(x - zero) * scale`. Inputs: x, the scale and, optionally, the zero point.
struct Dequantize {
  DType to;

  static std::string_view name() { return "dequantize"; }
  Attributes attributes() const { return {{"to", to_string(to)}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// Computes `x - zero` in `type`. `zero` has the type of `x`, and counts as 0 if it is undefined.
Value centered(Builder& b, Value x, Value zero, DType type);

}  // namespace tenon::ops
