#pragma once

#include "expr/expr.h"

namespace tenon::cpu {

/// The one-dimensional transform F(outputs, taps), which computes `outputs` neighbouring results of
/// a filter with one multiplication for each input. It is the Toom-Cook construction, which
/// evaluates polynomials at 0, at pairs of opposite points and at infinity. So the number of
/// inputs, `points()`, must be 1, 4, 6 or 8.
class WinogradTransform {
 public:
  WinogradTransform(int outputs, int taps);

  int outputs() const { return outputs_; }
  int taps() const { return taps_; }
  int points() const { return outputs_ + taps_ - 1; }

  /// Multiplies by the matrix that Lavin and Gray call B^T.
  Exprs transform_inputs(const Exprs& inputs) const;
  /// An element of their matrix G: the weight of a tap in the filter's value at a point.
  double tap_weight(int point, int tap) const;
  /// Multiplies by their matrix A^T.
  Exprs transform_products(const Exprs& products) const;

 private:
  /// The coefficients, lowest first, of the polynomial whose roots are the other finite points.
  std::vector<double> polynomial_without(int point) const;

  int outputs_;
  int taps_;
  /// The finite points: 0, and then each pair of opposites.
  std::vector<double> finite_;
};

}  // namespace tenon::cpu
