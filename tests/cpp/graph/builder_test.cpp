#include "graph/builder.h"

#include <gmock/gmock.h>

#include "graph/printer.h"
#include "graph/verifier.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "printers.h"
#include "support/error.h"

namespace tenon {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class GraphBuilder : public testing::Test {
 protected:
  Value input(Shape shape) { return b.input("x", {DType::Float32, std::move(shape)}); }

  Graph finish(Value result) {
    b.output("y", result);
    Graph graph = std::move(b).finish();
    verify(graph);
    return graph;
  }

  Builder b;
  const Expr n = size_symbol("n");
  const Expr m = size_symbol("m");
};

TEST_F(GraphBuilder, InfersTypesAndKeepsAnOperatorAsOneNode) {
  const Value y = b(ops::MatMul{}, {input({5, n, 3}), input({3, m})});
  EXPECT_EQ(b.dtype(y), DType::Float32);
  EXPECT_EQ(b.shape(y), (Shape{5, n, m}));
  const Graph graph = finish(y);
  ASSERT_EQ(graph.nodes.size(), 1);
  EXPECT_NE(graph.nodes[0].as<ops::MatMul>(), nullptr);
  ASSERT_EQ(graph.requirements.size(), 1);
  EXPECT_EQ(graph.requirements[0].condition, 5 * n * m <= kLargestSize);
}

TEST_F(GraphBuilder, ExpandsOperatorsOnRequest) {
  b = Builder(Builder::Operators::Expand);
  const Graph graph = finish(b(ops::MatMul{}, {input({n, 3}), input({3, m})}));
  const auto* formula = graph.nodes.back().as<Formula>();
  ASSERT_NE(formula, nullptr);
  EXPECT_EQ(extents_of(formula->reduce_axes), Shape{3});
}

TEST_F(GraphBuilder, RejectsAFalseRequirement) {
  EXPECT_THAT([&] { b.require(n + 2 < n, Message("{} is too short", n + 2)); },
              ThrowsMessage<Error>(HasSubstr("n + 2 is too short")));
}

TEST_F(GraphBuilder, RecordsEachUnknownRequirementOnce) {
  const Value x = input({n, m});
  b.set_origin("node 'a'");
  b.require(0 <= n, Message("always"));
  b.require((n < m) & (2 <= n), Message("first"));
  b.require(n < m, Message("again"));
  const Graph graph = finish(x);
  ASSERT_EQ(graph.requirements.size(), 2);
  EXPECT_EQ(graph.requirements[0].condition, n < m);
  EXPECT_EQ(to_string(graph.requirements[0].message), "node 'a': first");
  EXPECT_EQ(graph.requirements[1].condition, 2 <= n);
}

TEST_F(GraphBuilder, MergesSizesThatMustBeEqual) {
  const Value left = input({2, n});
  const Value right = input({m, 4});
  b(ops::MatMul{}, {left, right});
  EXPECT_EQ(b.shape(right), (Shape{n, 4}));
  b.require(equal(m, 7), Message("seven"));
  EXPECT_EQ(b.shape(left), (Shape{2, 7}));
  EXPECT_EQ(b.shape(right), (Shape{7, 4}));
  EXPECT_THROW(b.require(equal(n, 8), Message("eight")), Error);
  EXPECT_EQ(finish(right).inputs[1].type.shape, (Shape{m, 4}));
}

TEST_F(GraphBuilder, TracksArithmeticOnShapes) {
  const Value sizes = b.elements(DType::Int64, {2}, {n, 3});
  const auto doubled = b.contents(ops::add(b, sizes, sizes));
  ASSERT_TRUE(doubled);
  EXPECT_EQ(*doubled, (Exprs{cast(DType::Int64, n * 2), integer(DType::Int64, 6)}));
  EXPECT_NE(b.as_constant(ops::slice_axis(b, sizes, 0, 1, 1)), nullptr);
  EXPECT_FALSE(b.contents(input({2})));
}

TEST_F(GraphBuilder, ChecksDataWithAnAssertion) {
  const Value x = input({n});
  b.require_everywhere({n}, [&](const Exprs& at) { return b.load(x, at) > 0; }, Message("sign"));
  EXPECT_NE(finish(x).nodes.back().as<Assertion>(), nullptr);
}

TEST_F(GraphBuilder, BroadcastsConstantShapes) {
  EXPECT_EQ(b.shape(ops::add(b, input({4, 1, 3}), input({5, 1}))), (Shape{4, 5, 3}));
  EXPECT_EQ(b.shape(ops::add(b, input({0, 1}), input({}))), (Shape{0, 1}));
  EXPECT_THAT([&] { ops::add(b, input({2}), input({3})); },
              ThrowsMessage<Error>(HasSubstr("do not broadcast")));
}

TEST_F(GraphBuilder, LetsEitherOfTwoSymbolsStretch) {
  const Graph graph = finish(ops::add(b, input({n}), input({m})));
  ASSERT_EQ(graph.requirements.size(), 1);
  for (int first = 0; first < 4; ++first) {
    for (int second = 0; second < 4; ++second) {
      const Substitution sizes{{n, first}, {m, second}};
      const bool fits = first == second || first == 1 || second == 1;
      EXPECT_EQ(substitute(graph.requirements[0].condition, sizes), boolean(fits));
      if (!fits) continue;
      EXPECT_EQ(substitute(graph.outputs[0].type.shape[0], sizes), first == 1 ? second : first);
    }
  }
}

TEST_F(GraphBuilder, TakesAnEmptyTensorWithASymbolicSize) {
  const Value x = input({n, 0});
  EXPECT_EQ(b.shape(ops::add(b, x, x)), (Shape{n, 0}));
}

TEST_F(GraphBuilder, PrintsAGraph) {
  const Value x = input({n, 3});
  b.require(2 <= n, Message("{} rows", n));
  const Value sums = b.reduce(Reducer::Sum, {n}, {3}, [&](const Exprs& at, const Exprs& over) {
    return b.load(x, {at[0], over[0]});
  });
  const Value half = ops::number(b, x, 0.5);
  b.set_origin("scale");
  EXPECT_EQ(to_string(finish(ops::mul(b, sums, half))),
            "input %0: float32[n, 3] 'x'\n"
            "require 2 <= n else '{n} rows'\n"
            "%1: float32[n] = for (i0 < n) sum (r0 < 3) %0[i0, r0]\n"
            "%2: float32[] = constant(0.5f)\n"
            "%3: float32[n] = mul(%1, %2)  # scale\n"
            "output %3 'y'\n");
}

/// A valid graph of two formulas, for each test to break.
class GraphVerifier : public GraphBuilder {
 protected:
  GraphVerifier() {
    Value x = input({n, 3});
    for (int i = 0; i < 2; ++i) {
      x = b.compute({n, 3}, [&](const Exprs& at) { return exp(b.load(x, at)); });
    }
    graph = finish(x);
  }

  void expect_rejected(const char* reason) {
    EXPECT_THAT([&] { verify(graph); }, ThrowsMessage<Error>(HasSubstr(reason)));
  }

  Graph graph;
};

TEST_F(GraphVerifier, RejectsAUseBeforeItsDefinition) {
  std::swap(graph.nodes[0], graph.nodes[1]);
  expect_rejected("defined before it is used");
}

TEST_F(GraphVerifier, RejectsASecondDefinition) {
  graph.nodes.push_back(graph.nodes[0]);
  expect_rejected("defined once");
}

TEST_F(GraphVerifier, RejectsAnOutputThatDoesNotExist) {
  graph.outputs[0].value = {99};
  expect_rejected("defined before it is used");
}

TEST_F(GraphVerifier, RejectsAnUnboundSymbol) {
  graph.requirements.push_back({n < m, {}});
  expect_rejected("each symbol is bound");
}

TEST_F(GraphVerifier, RejectsAWrongShape) {
  graph.types.back().shape[1] = 4;
  expect_rejected("stated type");
}

TEST_F(GraphVerifier, RejectsALoadOfWhatIsNotAnInput) {
  graph.nodes[1].inputs = graph.nodes[0].inputs;
  expect_rejected("loads only its inputs");
}

TEST_F(GraphVerifier, RejectsALoadOfTheWrongRank) {
  std::get<Formula>(graph.nodes[0].action).body = load(DType::Float32, 0, {0});
  expect_rejected("type and rank");
}

TEST_F(GraphVerifier, RejectsAnAssertionOnANumber) {
  graph.nodes.push_back({Assertion{}, {graph.inputs[0].value}, {}, {}});
  expect_rejected("one boolean");
}

}  // namespace
}  // namespace tenon
