#include "expr/narrow.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "printers.h"

namespace tenon {
namespace {

TEST(NarrowCast, StaysOneNodeUntilItIsExpanded) {
  const Expr x = variable("x", DType::Float32);
  for (const DType type : {DType::Float16, DType::BFloat16, DType::Float8E5M2, DType::Int4}) {
    for (const Expr& node : {cast(type, x), cast(wide_type(type), variable("y", type))}) {
      EXPECT_EQ(subexpressions({node}).size(), 2) << node;
      EXPECT_TRUE(is_narrow_cast(node));
      EXPECT_TRUE(std::ranges::none_of(subexpressions({expand(node)}), is_narrow_cast));
    }
  }
}

TEST(NarrowCast, KeepsItsOptionsThroughASubstitution) {
  const Expr x = variable("x", DType::Float32);
  const auto rounded = [&](bool saturate) {
    return cast(DType::Float32, narrow(DType::Float8E5M2, x, {saturate}));
  };
  const Substitution large{{x, real(DType::Float32, 1e9)}};
  EXPECT_EQ(substitute(rounded(true), large).as_real(), 57344);
  EXPECT_EQ(substitute(rounded(false), large).as_real(), HUGE_VAL);
  // Kernels and derived constants are shared if they print alike.
  EXPECT_NE(to_string(rounded(true)), to_string(rounded(false)));
}

TEST(NarrowCast, WideningCancelsAndRoundingDoesNot) {
  const Expr half = variable("half", DType::Float16);
  const Expr x = variable("x", DType::Float32);
  EXPECT_EQ(cast(DType::Float16, cast(DType::Float32, half)), half);
  EXPECT_NE(cast(DType::Float32, cast(DType::Float16, x)), x);
}

}  // namespace
}  // namespace tenon
