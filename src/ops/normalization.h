#pragma once

#include "graph/builder.h"

namespace tenon::ops {

/// Softmax over all of `axes` jointly. The axes are sorted.
struct Softmax {
  Integers axes;
  bool logarithm = false;

  std::string_view name() const { return logarithm ? "log_softmax" : "softmax"; }
  Attributes attributes() const { return {{"axes", axes}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// Gives zero mean and unit variance over `axes`, which are sorted. Scale and bias are left to
/// other operators.
struct LayerNorm {
  Integers axes;
  double epsilon;

  static std::string_view name() { return "layer_norm"; }
  Attributes attributes() const {
    return {{"axes", axes}, {"epsilon", real(DType::Float64, epsilon)}};
  }
  Value define(Builder& b, const Values& inputs) const;
};

/// Gives zero mean and unit variance to each of `groups` groups of consecutive channels (axis 1),
/// over those channels and all later axes.
struct GroupNorm {
  int64_t groups;
  double epsilon;

  static std::string_view name() { return "group_norm"; }
  Attributes attributes() const {
    return {{"groups", groups}, {"epsilon", real(DType::Float64, epsilon)}};
  }
  Value define(Builder& b, const Values& inputs) const;
};

/// Inputs: x, then scale, bias, mean and variance, each with an element for each channel (axis 1).
struct BatchNorm {
  double epsilon;

  static std::string_view name() { return "batch_norm"; }
  Attributes attributes() const { return {{"epsilon", real(DType::Float64, epsilon)}}; }
  Value define(Builder& b, const Values& inputs) const;

  /// The vector that multiplies `x - mean`.
  Value gain(Builder& b, Value scale, Value variance) const;
};

/// The population variance over `axes`, which are kept with size 1.
Value variance_over(Builder& b, Value x, const Integers& axes);
/// The factor that gives `x` a root mean square of 1 over `axes`.
Value inverse_rms(Builder& b, Value x, const Integers& axes, double epsilon);

/// Computes 1 / sqrt(variance + epsilon).
Value inverse_deviation(Builder& b, Value variance, double epsilon);

}  // namespace tenon::ops
