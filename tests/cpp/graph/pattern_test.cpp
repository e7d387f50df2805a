#include "graph/pattern.h"

#include <gtest/gtest.h>

#include "ops/elementwise.h"

namespace tenon {
namespace {

Pattern named_op(std::string_view name, const Pattern& a, const Pattern& b) {
  const auto test = [name](const Node& node) {
    const auto* op = node.as<ops::Binary>();
    return op != nullptr && op->name() == name;
  };
  return Pattern::node(test, {a, b});
}

/// The graph is `(x * y) + y` and `x * 0.5`.
class PatternMatch : public testing::Test {
 protected:
  PatternMatch() {
    Builder builder;
    x = builder.input("x", {DType::Float32, {4}});
    y = builder.input("y", {DType::Float32, {4}});
    scaled = ops::mul(builder, x, y);
    sum = ops::add(builder, scaled, y);
    halved = ops::mul(builder, x, ops::number(builder, x, 0.5));
    graph = std::move(builder).finish();
  }

  std::optional<Pattern::Captures> match(const Pattern& pattern, Value root) const {
    return pattern.match(Uses(graph), root);
  }

  const Pattern a = Pattern::any("a");
  const Pattern b = Pattern::any("b");
  Graph graph;
  Value x, y, scaled, sum, halved;
};

TEST_F(PatternMatch, CapturesNamedParts) {
  EXPECT_EQ(match(named_op("add", named_op("mul", a, b).named("inner"), b), sum),
            (Pattern::Captures{{"a", x}, {"b", y}, {"inner", scaled}}));
}

TEST_F(PatternMatch, OneNameMatchesOneValue) {
  EXPECT_FALSE(match(named_op("add", named_op("mul", a, b), a), sum));
}

TEST_F(PatternMatch, NeedsTheRightProducer) {
  EXPECT_FALSE(match(named_op("mul", a, b), sum));
  EXPECT_FALSE(match(named_op("mul", a, b), x));
}

TEST_F(PatternMatch, RevisitsAChoiceWhenALaterPartFails) {
  const Pattern either_order = named_op("mul", a, b) | named_op("mul", b, a);
  EXPECT_EQ(match(named_op("add", either_order, a), sum), (Pattern::Captures{{"a", y}, {"b", x}}));
}

TEST_F(PatternMatch, ComparesConstantsToSixDigits) {
  EXPECT_TRUE(match(named_op("mul", a, Pattern::near(0.5000001)), halved));
  EXPECT_FALSE(match(named_op("mul", a, Pattern::near(0.5001)), halved));
  EXPECT_FALSE(match(named_op("mul", a, Pattern::near(0.5)), scaled));
}

}  // namespace
}  // namespace tenon
