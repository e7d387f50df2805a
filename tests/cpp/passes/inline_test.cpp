#include <gtest/gtest.h>

#include "graph/builder.h"
#include "kernel/classify.h"
#include "kernel/fuse.h"
#include "passes/passes.h"
#include "printers.h"

namespace tenon {
namespace {

/// `sum over k of x[m, k] * w[n, k]`, written as a broadcast product and then a reduction.
Graph product_then(Reducer reducer) {
  Builder b(Builder::Operators::Expand);
  const Value x = b.input("x", {DType::Float32, {6, 32}});
  const Value w = b.input("w", {DType::Float32, {20, 32}});
  const Value products = b.compute({6, 20, 32}, [&](const Exprs& at) {
    return b.load(x, {at[0], at[2]}) * b.load(w, {at[1], at[2]});
  });
  b.output("y", b.reduce(reducer, {6, 20}, {32}, [&](const Exprs& at, const Exprs& over) {
    return b.load(products, {at[0], at[1], over[0]});
  }));
  return remove_dead_code(inline_formulas(std::move(b).finish()));
}

TEST(Inline, ASumOfProductsBecomesAContractionWithMAndN) {
  const FusedGraph fused = fuse(product_then(Reducer::Sum), true);
  ASSERT_EQ(fused.steps.size(), 1);
  const Kernel& kernel = std::get<KernelCall>(fused.steps[0]).kernel;
  const auto contraction = as_contraction(kernel, kernel.stages[0]).value_or(Contraction{});
  ASSERT_TRUE(contraction.column.defined());
  EXPECT_EQ(extents_of(contraction.rows), Exprs{6});
  EXPECT_EQ(contraction.column.extent(), Expr(20));
  EXPECT_TRUE(contraction.batch.empty());
}

TEST(Inline, AMaximumOfProductsDoesNot) {
  const Graph graph = product_then(Reducer::Max);
  ASSERT_EQ(graph.nodes.size(), 1);
  EXPECT_TRUE(graph.nodes[0].as<Formula>()->body.is(Kind::Mul));
}

}  // namespace
}  // namespace tenon
