#pragma once

// Random numbers are a hash of a key and a position, so they need no state, and do not depend on
// the order in which they are computed. Each `key` is a uint64.

#include "graph/builder.h"

namespace tenon::ops {

enum class Distribution : uint8_t {
  Uniform,  ///< From 0 up to 1, exclusive.
  Normal,   ///< Of mean 0 and variance 1.
};

/// Has no inputs. The type is float32 or float64.
struct Random {
  Distribution distribution;
  DType type;
  Shape shape;
  Expr key;

  std::string_view name() const {
    return distribution == Distribution::Uniform ? "random_uniform" : "random_normal";
  }
  Attributes attributes() const {
    return {{"type", to_string(type)}, {"shape", shape}, {"key", key}};
  }
  Value define(Builder& b, const Values& inputs) const;
};

/// Draws classes, as int64 `[rows, samples]`, given the logarithms of their odds `[rows, classes]`.
struct Multinomial {
  int64_t samples;
  Expr key;

  static std::string_view name() { return "multinomial"; }
  Attributes attributes() const { return {{"samples", samples}, {"key", key}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// A key whose numbers have nothing to do with those of `key`, or of another seed.
Expr seeded_key(const Expr& key, int64_t seed);

}  // namespace tenon::ops
