#include "expr/contraction.h"

#include <gtest/gtest.h>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "printers.h"

namespace tenon {
namespace {

constexpr DType kFloat = DType::Float32;

class Contractions : public testing::Test {
 protected:
  static ContractionTerm recognized(const Expr& term) {
    const Expr node = recognize_contraction(term);
    EXPECT_TRUE(node.is(Kind::Contract)) << term;
    return contraction_term(node).value_or(ContractionTerm{{term}, {term}});
  }

  const Expr m = axis("m", 8);
  const Expr n = axis("n", 8);
  const Expr k = axis("k", 8);
  const Expr a = load(kFloat, 0, {m, k});
  const Expr b = load(kFloat, 1, {k, n});
  const Expr codes = load(DType::Int8, 2, {k, n});
  const Expr scale = load(kFloat, 3, {n});
};

TEST_F(Contractions, AnOperandHasItsStoredTypeZeroPointAndScale) {
  const Expr zero = real(kFloat, 3);
  const Expr product = a * ((cast(kFloat, codes) - zero) * scale);
  const ContractionTerm term = recognized(product);
  EXPECT_TRUE(term.lhs.is_plain());
  EXPECT_EQ(term.rhs.view, codes);
  EXPECT_EQ(term.rhs.type, kFloat);
  EXPECT_EQ(term.rhs.zero, zero);
  EXPECT_EQ(term.rhs.scale, scale);
  EXPECT_EQ(expand(term.expr()), product);
}

TEST_F(Contractions, AnOperandMayBePaddedOrFloat16) {
  const Expr half = load(DType::Float16, 1, {k, n});
  const ContractionTerm term = recognized(guarded(m < 5, a, 0) * cast(kFloat, half));
  EXPECT_TRUE(term.lhs.is_padded());
  EXPECT_EQ(term.lhs.load(), a);
  EXPECT_TRUE(term.rhs.is_widened());
  EXPECT_EQ(term.rhs.view, half);
}

TEST_F(Contractions, OtherTermsAreLeftAsTheyAre) {
  const Expr gathered = load(kFloat, 1, {cast(DType::Index, codes), n});
  const Expr truncated = cast(DType::Int32, a) * cast(DType::Int32, b);
  for (const Expr& term : {a * a, a + b, exp(a) * b, a * gathered, truncated})
    EXPECT_EQ(recognize_contraction(term), term);
}

TEST_F(Contractions, TheNodeSurvivesAChangeOfIndices) {
  const Expr node = recognize_contraction(a * (cast(kFloat, codes) * scale));
  const ContractionTerm moved = recognized(substitute(node, {{n, 7 - n}}));
  EXPECT_EQ(moved.rhs.view, load(DType::Int8, 2, {k, 7 - n}));
  EXPECT_EQ(moved.rhs.scale, load(kFloat, 3, {7 - n}));
}

TEST_F(Contractions, TheNodeBecomesArithmeticIfAnOperandStopsBeingAView) {
  EXPECT_EQ(substitute(recognize_contraction(a * b), {{a, exp(a)}}), exp(a) * b);
}

}  // namespace
}  // namespace tenon
