#pragma once

#include "expr/expr.h"

namespace tenon::cpu {

/// Computes `outputs` neighbouring results of a filter of `taps` with one product for each input.
/// It evaluates polynomials at 0, at pairs of opposite points and at infinity, so the number of
/// inputs must be 1, 4, 6 or 8.
class ToomCook {
 public:
  ToomCook(int outputs, int taps);

  int outputs() const { return outputs_; }
  int taps() const { return taps_; }
  int points() const { return outputs_ + taps_ - 1; }

  Exprs transform_inputs(const Exprs& inputs) const;
  /// What a tap adds to the filter's value at a point.
  double tap_weight(int point, int tap) const;
  Exprs transform_products(const Exprs& products) const;

 private:
  /// The coefficients, lowest first, of the polynomial whose roots are the other finite points.
  std::vector<double> polynomial_without(int point) const;

  int outputs_;
  int taps_;
  /// 0, and then each pair.
  std::vector<double> finite_;
};

}  // namespace tenon::cpu
