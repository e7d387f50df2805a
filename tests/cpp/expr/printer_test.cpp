#include "expr/printer.h"

#include <gtest/gtest.h>

#include "expr/arithmetic.h"

namespace tenon {
namespace {

TEST(ExprPrinter, UsesOnlyTheParenthesesThatAreNeeded) {
  const Expr a = variable("a", DType::Float32);
  const Expr b = variable("b", DType::Float32);
  EXPECT_EQ(to_string(a * b + a), "a * b + a");
  EXPECT_EQ(to_string((a + b) * a), "(a + b) * a");
  EXPECT_EQ(to_string(a - b - a), "a - b - a");
  EXPECT_EQ(to_string(a - (b - a)), "a - (b - a)");
  EXPECT_EQ(to_string(floor_div(size_symbol("n") * 2 - 3, 5) < 4), "(n * 2 + 2) // 5 - 1 < 4");
}

TEST(ExprPrinter, ShowsTheTypeOfAConstant) {
  EXPECT_EQ(to_string(Expr(-3)), "-3");
  EXPECT_EQ(to_string(boolean(true)), "true");
  EXPECT_EQ(to_string(integer(DType::Int8, -3)), "int8(-3)");
  EXPECT_EQ(to_string(integer(DType::UInt64, -1)), "uint64(18446744073709551615)");
  EXPECT_EQ(to_string(real(DType::Float32, 0.5)), "0.5f");
  EXPECT_EQ(to_string(real(DType::Float64, 0.5)), "0.5d");
}

TEST(ExprPrinter, TellsVariablesOfOneNameApart) {
  const Expr first = size_symbol("n");
  const Expr second = size_symbol("n");
  EXPECT_EQ(ExprPrinter()(Exprs{second, first, second}), "n, n.1, n");
}

TEST(ExprPrinter, NamesTheSourcesOfLoads) {
  const Expr access = load(DType::Float32, 2, {axis("i", 4), 1});
  EXPECT_EQ(to_string(access), "%2[i, 1]");
  ExprPrinter printer([](int source) { return "buffer" + std::to_string(source); });
  EXPECT_EQ(printer(access), "buffer2[i, 1]");
}

TEST(ExprPrinter, PrintsASharedSubexpressionOnce) {
  constexpr int kSquarings = 20;
  Expr power = variable("x", DType::Float32);
  for (int i = 0; i < kSquarings; ++i) power = power * power;
  EXPECT_LT(to_string(power).size(), 32 * kSquarings);
}

}  // namespace
}  // namespace tenon
