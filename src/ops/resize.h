#pragma once

#include "graph/builder.h"
#include "ops/interpolation.h"

namespace tenon::ops {

/// The coordinate transform, which maps element `i` of the result to a position in the input.
enum class Alignment : uint8_t {
  Centers,            ///< (i + 1/2) / scale - 1/2
  SymmetricCenters,   ///< `Centers`, shifted to align the middles of input and result.
  CentersOrFirst,     ///< The same as `Centers`, but 0 if the result has one element.
  CentersFromOrigin,  ///< (i + 1/2) / scale
  Origins,            ///< i / scale
  Ends,               ///< The first and last elements meet.
  Crop,               ///< The result's ends meet those of a region of the input.
};

/// How nearest-neighbour interpolation rounds a coordinate.
enum class Rounding : uint8_t { HalfDown, HalfUp, Down, Up, UpIfShrinking };

struct ResizeMethod {
  Interpolation interpolation = Interpolation::Nearest;
  Alignment alignment = Alignment::Origins;
  Rounding rounding = Rounding::UpIfShrinking;
  double cubic_slope = 0;
  /// Widens the filter when shrinking.
  bool antialias = false;
  /// Gives no weight to taps beyond the ends, which otherwise repeat the end elements.
  bool exclude_outside = false;
  /// The value of the result wherever a crop lies outside the input.
  double fill = 0;
};

/// Resamples one axis to `size` elements. Every interpolation but `Nearest` needs floats.
struct Resize {
  ResizeMethod method;
  int64_t axis;
  Expr size;
  /// The scale is the quotient of these float64s. Dividing last keeps ties exact.
  Expr numerator;
  Expr denominator;
  /// The region of a crop, as float64 fractions of the input.
  Expr start = real(DType::Float64, 0);
  Expr end = real(DType::Float64, 1);

  static std::string_view name() { return "resize"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
