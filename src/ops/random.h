#pragma once

// Counter-based random numbers. Each is a hash of a uint64 `key` and a position, so there is no
// state, and the order of evaluation does not matter.

#include "graph/builder.h"

namespace tenon::ops {

enum class Distribution : uint8_t {
  Uniform,  ///< Uniform on [0, 1).
  Normal,   ///< Normal, with mean 0 and variance 1.
};

/// A tensor of random float32 or float64 numbers. It has no inputs.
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

/// Samples classes, as int64 `[rows, samples]`, from logits `[rows, classes]`.
struct Multinomial {
  int64_t samples;
  Expr key;

  static std::string_view name() { return "multinomial"; }
  Attributes attributes() const { return {{"samples", samples}, {"key", key}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// Derives a key whose numbers are independent of those of `key` and of every other seed.
Expr seeded_key(const Expr& key, int64_t seed);

}  // namespace tenon::ops
