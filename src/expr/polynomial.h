#pragma once

#include "expr/expr.h"

namespace tenon {

/// The normal form of an index: a sum of products of atoms, an atom being anything but a sum, a
/// product or a constant.
class Polynomial {
 public:
  struct Term {
    int64_t coefficient;
    Exprs atoms;  ///< In sorted order. The constant term has none.
  };

  Polynomial() = default;
  explicit Polynomial(const Expr& index);
  explicit Polynomial(std::vector<Term> terms);

  /// The terms have older variables first and the constant last, so loop invariants form a prefix.
  const std::vector<Term>& terms() const { return terms_; }
  bool is_zero() const { return terms_.empty(); }
  Interval bounds() const;
  Expr to_expr() const;

  Polynomial operator+(const Polynomial& other) const;
  Polynomial operator-(const Polynomial& other) const;
  Polynomial operator*(const Polynomial& other) const;
  Polynomial operator*(int64_t factor) const;
  Polynomial operator+(int64_t constant) const;

  /// Writes the polynomial as `quotient * divisor + rest`, moving to the quotient only exact
  /// multiples of the divisor's leading term.
  struct Division;
  Division divide(const Polynomial& divisor) const;

 private:
  std::vector<Term> terms_;
};

struct Polynomial::Division {
  Polynomial quotient;
  Polynomial rest;
};

/// True only if the value is never negative. False means "no" or "unknown".
bool provably_nonnegative(const Polynomial& value);

}  // namespace tenon
