#include "expr/index_rules.h"

#include <numeric>

#include "expr/arithmetic.h"
#include "expr/polynomial.h"
#include "expr/scalar.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using Term = Polynomial::Term;

Expr node(Kind kind, const Expr& a, const Expr& b) {
  const Expr result =
      detail::intern(kind, is_comparison(kind) ? DType::Bool : DType::Index, {a, b});
  return result.bounds().low == result.bounds().high ? result.bounds().low : result;
}

bool is_division(const Expr& atom) { return atom.is(Kind::FloorDiv) || atom.is(Kind::FloorMod); }

int64_t count_divisions(const Polynomial& value) {
  int64_t count = 0;
  for (const Term& term : value.terms()) count += std::ranges::count_if(term.atoms, is_division);
  return count;
}

/// Rewrites one `x % d` as `x - x / d * d`, if the quotient then cancels.
std::optional<Polynomial> cancel_remainder(const Polynomial& value) {
  const int64_t divisions = count_divisions(value);
  if (divisions < 2) return std::nullopt;
  for (const Term& term : value.terms()) {
    for (const Expr& atom : term.atoms) {
      if (!atom.is(Kind::FloorMod)) continue;
      const Expr& x = atom.operand(0);
      const Expr& d = atom.operand(1);
      const auto [factor, rest] = value.divide(Polynomial(atom));
      const Polynomial multiple = Polynomial(floor_div(x, d)) * Polynomial(d);
      Polynomial candidate = rest + factor * (Polynomial(x) - multiple);
      if (count_divisions(candidate) < divisions) return candidate;
    }
  }
  return std::nullopt;
}

Expr finish(Polynomial value) {
  while (auto simpler = cancel_remainder(value)) value = std::move(*simpler);
  return value.to_expr();
}

/// Whether `0 <= value < limit`.
bool within(const Polynomial& value, const Polynomial& limit) {
  return value.is_zero() ||
         (provably_nonnegative(value) && provably_nonnegative(limit - value + -1));
}

/// A division, as `factor * (high / divisor) + low` with `0 <= low < factor`.
struct CommonFactor {
  Expr factor;
  Expr high;
  Expr low;
  Expr divisor;
};

std::optional<CommonFactor> find_common_factor(const Polynomial& value, const Polynomial& divisor) {
  if (divisor.terms().size() != 1) return std::nullopt;
  const Term& divisor_term = divisor.terms()[0];
  for (const Term& term : value.terms()) {
    if (term.atoms.empty() || term.coefficient == Interval::kLowest) continue;
    Term shared{std::gcd(term.coefficient, divisor_term.coefficient), {}};
    std::ranges::set_intersection(term.atoms, divisor_term.atoms, std::back_inserter(shared.atoms),
                                  precedes);
    const Polynomial factor({shared});
    if ((shared.coefficient == 1 && shared.atoms.empty()) || factor.bounds().low < 0) continue;
    const auto [high, low] = value.divide(factor);
    const Expr smaller = divisor.divide(factor).quotient.to_expr();
    if (smaller == 1 || !within(low, factor)) continue;
    return CommonFactor{factor.to_expr(), high.to_expr(), low.to_expr(), smaller};
  }
  return std::nullopt;
}

/// Takes the multiples of `divisor` out of `value`, where that leaves something simpler.
Polynomial::Division take_multiples(const Polynomial& value, const Expr& divisor) {
  const Polynomial modulus(divisor);
  auto division = value.divide(modulus);
  if (modulus.terms().size() > 1 && !within(division.rest, modulus)) return {{}, value};
  const auto size = divisor.as_integer();
  if (size && !division.rest.is_zero() && division.rest.terms().back().atoms.empty()) {
    const int64_t carried = scalar::floor_div(division.rest.terms().back().coefficient, *size);
    division = {division.quotient + carried, division.rest - modulus * carried};
  }
  const Interval range = division.rest.bounds();
  if (size && range.low != Interval::kLowest && range.high != Interval::kHighest) {
    const int64_t carried = scalar::floor_div(range.low, *size);
    if (carried == scalar::floor_div(range.high, *size)) {
      division = {division.quotient + carried, division.rest - modulus * carried};
    }
  }
  return division;
}

/// `x` if `value` is `x / inner + c`, with the constant moved inside.
std::optional<std::pair<Expr, Expr>> as_quotient(const Polynomial& value) {
  const auto& terms = value.terms();
  if (terms.empty() || terms.size() > 2 || (terms.size() == 2 && !terms[1].atoms.empty()))
    return {};
  if (terms[0].coefficient != 1 || terms[0].atoms.size() != 1) return {};
  const Expr& atom = terms[0].atoms[0];
  if (!atom.is(Kind::FloorDiv) || atom.operand(1).bounds().low < 0) return {};
  const Expr constant = terms.size() == 2 ? terms[1].coefficient : 0;
  return std::pair(atom.operand(0) + constant * atom.operand(1), atom.operand(1));
}

bool is_usable_divisor(const Expr& divisor) {
  return divisor.bounds().low >= 0 && divisor.bounds().high > 0;
}

Expr quotient(const Expr& a, const Expr& b) {
  if (!is_usable_divisor(b)) return node(Kind::FloorDiv, a, b);
  const auto [quotient, rest] = take_multiples(Polynomial(a), b);
  if (within(rest, Polynomial(b))) return quotient.to_expr();
  Expr part;
  if (const auto common = find_common_factor(rest, Polynomial(b))) {
    part = floor_div(common->high, common->divisor);
  } else if (const auto inner = as_quotient(rest)) {
    part = floor_div(inner->first, inner->second * b);
  } else {
    part = node(Kind::FloorDiv, rest.to_expr(), b);
  }
  return (quotient + Polynomial(part)).to_expr();
}

Expr remainder(const Expr& a, const Expr& b) {
  if (!is_usable_divisor(b)) return node(Kind::FloorMod, a, b);
  const Polynomial rest = take_multiples(Polynomial(a), b).rest;
  Expr dividend = rest.to_expr();
  if (within(rest, Polynomial(b))) return dividend;
  if (const auto common = find_common_factor(rest, Polynomial(b))) {
    return floor_mod(common->high, common->divisor) * common->factor + common->low;
  }
  if (dividend.is(Kind::FloorMod) && is_usable_divisor(dividend.operand(1)) &&
      Polynomial(dividend.operand(1)).divide(Polynomial(b)).rest.is_zero()) {
    return floor_mod(dividend.operand(0), b);
  }
  return node(Kind::FloorMod, dividend, b);
}

/// Whether `a + gap <= b`, for a gap of 0 or 1.
bool provably_below(const Expr& a, const Expr& b, int64_t gap) {
  const Interval x = a.bounds();
  const Interval y = b.bounds();
  // Bounds come first: a model may give the largest int64 as the end of a slice.
  if (gap == 0 ? x.high <= y.low : x.high < y.low) return true;
  const auto is_extreme = [](Interval range) {
    return range.low > 4 * kLargestSize || range.high < -4 * kLargestSize;
  };
  if (is_extreme(x) || is_extreme(y)) return false;
  return provably_nonnegative(Polynomial(b) - Polynomial(a) + -gap);
}

Expr ordered_node(Kind kind, const Expr& a, const Expr& b) {
  return precedes(a, b) ? node(kind, b, a) : node(kind, a, b);
}

Expr extremum(Kind kind, const Expr& a, const Expr& b) {
  if (provably_below(a, b, 0)) return kind == Kind::Min ? a : b;
  if (provably_below(b, a, 0)) return kind == Kind::Min ? b : a;
  return ordered_node(kind, a, b);
}

Expr order(Kind kind, const Expr& a, const Expr& b) {
  const int64_t gap = kind == Kind::Less ? 1 : 0;
  if (provably_below(a, b, gap)) return boolean(true);
  if (provably_below(b, a, 1 - gap)) return boolean(false);
  return node(kind, a, b);
}

Expr equality(const Expr& a, const Expr& b) {
  if (a == b) return boolean(true);
  if (provably_below(a, b, 1) || provably_below(b, a, 1)) return boolean(false);
  return ordered_node(Kind::Equal, a, b);
}

}  // namespace

Expr detail::simplify_index(Kind kind, const Expr& a, const Expr& b) {
  switch (kind) {
    case Kind::Add: return finish(Polynomial(a) + Polynomial(b));
    case Kind::Sub: return finish(Polynomial(a) - Polynomial(b));
    case Kind::Mul: return (Polynomial(a) * Polynomial(b)).to_expr();
    case Kind::FloorDiv: return quotient(a, b);
    case Kind::FloorMod: return remainder(a, b);
    case Kind::Div:
    case Kind::Rem:
      if (a.bounds().low < 0 || b.bounds().low < 0) return node(kind, a, b);
      return kind == Kind::Div ? quotient(a, b) : remainder(a, b);
    case Kind::Min:
    case Kind::Max: return extremum(kind, a, b);
    case Kind::Less:
    case Kind::LessEqual: return order(kind, a, b);
    case Kind::Equal: return equality(a, b);
    default: return node(kind, a, b);
  }
}

}  // namespace tenon
