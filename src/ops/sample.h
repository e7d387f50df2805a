#pragma once

#include "graph/builder.h"
#include "ops/interpolation.h"

namespace tenon::ops {

/// How an axis is padded beyond its ends.
enum class Boundary : uint8_t {
  Zeros,
  Edge,
  Reflect,  ///< Reflects about the centre of the end element.
  Mirror,   ///< Reflects about the end element's outer edge, so that the element appears twice.
};

/// Grid sampling: interpolates x `[N, C, ...]` at points, to give `[N, C, points...]`. Inputs: x,
/// then for each spatial axis the coordinates `[N, points...]`, in which element `i` lies at `i`.
struct Sample {
  Interpolation interpolation;
  Boundary boundary;

  static std::string_view name() { return "sample"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
