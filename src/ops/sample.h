#pragma once

#include "graph/builder.h"
#include "ops/interpolation.h"

namespace tenon::ops {

/// What lies beyond the ends of an axis.
enum class Boundary : uint8_t {
  Zeros,
  Edge,
  Reflect,  ///< About the middle of the end element.
  Mirror,   ///< About its outer side, so that it appears twice.
};

/// Reads x `[N, C, ...]` at points, to give `[N, C, points...]`. Inputs: x, then for each spatial
/// axis the coordinates `[N, points...]`, in which element `i` lies at `i`.
struct Sample {
  Interpolation interpolation;
  Boundary boundary;

  static std::string_view name() { return "sample"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
