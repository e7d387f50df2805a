#include "expr/polynomial.h"

#include <algorithm>

#include "expr/bounds.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using Term = Polynomial::Term;

[[noreturn]] void overflow() { model_error("a size or position does not fit in 64 bits"); }

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) overflow();
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) overflow();
  return product;
}

bool comes_first(const Term& a, const Term& b) {
  if (a.atoms.empty() || b.atoms.empty()) return b.atoms.empty() && !a.atoms.empty();
  return std::lexicographical_compare(a.atoms.rbegin(), a.atoms.rend(), b.atoms.rbegin(),
                                      b.atoms.rend(), precedes);
}

void collect_factors(const Expr& index, Term& term) {
  if (index.bounds().low == index.bounds().high) {
    term.coefficient = checked_mul(term.coefficient, index.bounds().low);
  } else if (index.is(Kind::Mul)) {
    for (const Expr& factor : index.operands()) collect_factors(factor, term);
  } else {
    term.atoms.push_back(index);
  }
}

/// `index` is in normal form already, so no product holds a sum.
void collect_terms(const Expr& index, std::vector<Term>& terms) {
  if (index.is(Kind::Add)) {
    for (const Expr& addend : index.operands()) collect_terms(addend, terms);
  } else {
    collect_factors(index, terms.emplace_back(Term{1, {}}));
  }
}

std::optional<Term> divide_term(const Term& dividend, const Term& divisor) {
  if (divisor.coefficient != -1 && dividend.coefficient % divisor.coefficient != 0) return {};
  if (!std::ranges::includes(dividend.atoms, divisor.atoms, precedes)) return {};
  Term quotient{divisor.coefficient == -1 ? checked_mul(dividend.coefficient, -1)
                                          : dividend.coefficient / divisor.coefficient,
                {}};
  std::ranges::set_difference(dividend.atoms, divisor.atoms, std::back_inserter(quotient.atoms),
                              precedes);
  return quotient;
}

/// Proves by replacing one atom at a time with a symbolic bound on it.
class Prover {
 public:
  bool nonnegative(const Polynomial& value) {
    const Interval bounds = value.bounds();
    if (bounds.low >= 0) return true;
    if (bounds.high < 0 || --steps_left_ < 0 || has_huge_coefficient(value)) return false;
    const Expr atom = pick_atom(value);
    if (!atom.defined()) return false;
    const auto [factor, rest] = value.divide(Polynomial(atom));
    const Interval sign = factor.bounds();
    if (sign.low < 0 && sign.high > 0) return false;
    return eliminate(atom, factor, rest, sign.low >= 0);
  }

 private:
  /// Keeps the products that a proof forms from overflowing.
  static bool has_huge_coefficient(const Polynomial& value) {
    constexpr int64_t kLimit = int64_t{1} << 31;
    return std::ranges::any_of(value.terms(), [](const Term& term) {
      return term.coefficient > kLimit || term.coefficient < -kLimit;
    });
  }

  /// Compound atoms go before axes, and inner axes before the outer ones that may bound them.
  static Expr pick_atom(const Polynomial& value) {
    Expr best;
    for (const Term& term : value.terms()) {
      for (const Expr& atom : term.atoms) {
        const bool has_bounds = (atom.kind() >= Kind::FloorDiv && atom.kind() <= Kind::Max) ||
                                (atom.is(Kind::Variable) && atom.extent().defined());
        if (has_bounds && (!best.defined() || precedes(best, atom))) best = atom;
      }
    }
    return best;
  }

  /// Whether `factor * atom + rest` is never negative. `rising` says that `factor` is never
  /// negative.
  bool eliminate(const Expr& atom, const Polynomial& factor, const Polynomial& rest, bool rising) {
    const auto holds_at = [&](const Polynomial& bound) {
      return !has_huge_coefficient(bound) && nonnegative(factor * bound + rest);
    };
    if (atom.is(Kind::Variable)) {
      return holds_at(rising ? Polynomial() : Polynomial(atom.extent()) + -1);
    }
    const Polynomial a(atom.operand(0));
    const Polynomial b(atom.operand(1));
    if (atom.is(Kind::Min) || atom.is(Kind::Max)) {
      const bool either_suffices = atom.is(Kind::Max) == rising;
      return either_suffices ? holds_at(a) || holds_at(b) : holds_at(a) && holds_at(b);
    }
    if (b.bounds().low < 0 || has_huge_coefficient(a) || has_huge_coefficient(b)) return false;
    if (atom.is(Kind::FloorMod)) return holds_at(rising ? Polynomial() : b + -1);
    // b * (a / b) lies between a - b + 1 and a, and an integer is not negative if b times it
    // exceeds -b.
    const Polynomial multiple = rising ? a - b + 1 : a;
    return nonnegative(factor * multiple + rest * b + b + -1);
  }

  int steps_left_ = 24;
};

}  // namespace

Polynomial::Polynomial(const Expr& index) {
  ensure(index.type() == DType::Index, "a polynomial is made of indices");
  collect_terms(index, terms_);
  std::erase_if(terms_, [](const Term& term) { return term.coefficient == 0; });
}

Polynomial::Polynomial(std::vector<Term> terms) {
  std::ranges::sort(terms, comes_first);
  for (Term& term : terms) {
    if (!terms_.empty() && terms_.back().atoms == term.atoms) {
      terms_.back().coefficient = checked_add(terms_.back().coefficient, term.coefficient);
    } else {
      terms_.push_back(std::move(term));
    }
  }
  std::erase_if(terms_, [](const Term& term) { return term.coefficient == 0; });
}

Interval Polynomial::bounds() const {
  Interval sum{0, 0};
  for (const Term& term : terms_) {
    Interval product{term.coefficient, term.coefficient};
    for (const Expr& atom : term.atoms) product = product * atom.bounds();
    sum = sum + product;
  }
  return sum;
}

Expr Polynomial::to_expr() const {
  const auto extend = [](Kind kind, const Expr& chain, const Expr& link) {
    return chain.defined() ? detail::intern(kind, DType::Index, {chain, link}) : link;
  };
  Expr sum;
  for (const Term& term : terms_) {
    Expr product;
    for (const Expr& atom : term.atoms) product = extend(Kind::Mul, product, atom);
    if (term.coefficient != 1 || term.atoms.empty()) {
      product = extend(Kind::Mul, product, term.coefficient);
    }
    sum = extend(Kind::Add, sum, product);
  }
  return sum.defined() ? sum : 0;
}

Polynomial Polynomial::operator+(const Polynomial& other) const {
  return Polynomial(concat(terms_, other.terms_));
}

Polynomial Polynomial::operator-(const Polynomial& other) const { return *this + other * -1; }

Polynomial Polynomial::operator*(const Polynomial& other) const {
  constexpr size_t kMostProducts = 4096;
  if (terms_.size() * other.terms_.size() > kMostProducts) {
    throw Error(ErrorKind::Unsupported,
                "a symbolic size is too complicated; fix some sizes with shapes=")
        .with({.fix_shapes = true});
  }
  std::vector<Term> products;
  for (const Term& a : terms_) {
    for (const Term& b : other.terms_) {
      Term& product = products.emplace_back(Term{checked_mul(a.coefficient, b.coefficient), {}});
      std::ranges::merge(a.atoms, b.atoms, std::back_inserter(product.atoms), precedes);
    }
  }
  return Polynomial(std::move(products));
}

Polynomial Polynomial::operator*(int64_t factor) const {
  return *this * Polynomial({Term{factor, {}}});
}

Polynomial Polynomial::operator+(int64_t constant) const {
  return *this + Polynomial({Term{constant, {}}});
}

Polynomial::Division Polynomial::divide(const Polynomial& divisor) const {
  Division result{{}, *this};
  if (divisor.is_zero()) return result;
  const Term& leading = *std::ranges::max_element(
      divisor.terms_, {}, [](const Term& term) { return term.atoms.size(); });
  constexpr int kMostRounds = 4;
  for (int round = 0; round < kMostRounds; ++round) {
    std::vector<Term> multiples;
    for (const Term& term : result.rest.terms_) {
      if (auto multiple = divide_term(term, leading)) multiples.push_back(std::move(*multiple));
    }
    if (multiples.empty()) break;
    const Polynomial step(std::move(multiples));
    result.quotient = result.quotient + step;
    result.rest = result.rest - step * divisor;
  }
  return result;
}

bool provably_nonnegative(const Polynomial& value) { return Prover().nonnegative(value); }

}  // namespace tenon
