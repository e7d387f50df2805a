#include "graph/pattern.h"

#include <gtest/gtest.h>

#include "ops/elementwise.h"

namespace tenon {
namespace {

using Captures = std::map<std::string, Value>;

Pattern named_op(const std::string& name, const Pattern& a, const Pattern& b) {
  return Pattern::op(name, {{a, b}});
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

  std::optional<Captures> match(const Pattern& pattern, Value root) {
    const auto found = pattern.match(Uses(graph), root, &reason);
    return found ? std::optional(found->captures) : std::nullopt;
  }

  const Pattern a = Pattern::any("a");
  const Pattern b = Pattern::any("b");
  Graph graph;
  std::string reason;
  Value x, y, scaled, sum, halved;
};

TEST_F(PatternMatch, CapturesNamedParts) {
  EXPECT_EQ(match(named_op("add", named_op("mul", a, b).named("inner"), b), sum),
            (Captures{{"a", x}, {"b", y}, {"inner", scaled}}));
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
  EXPECT_EQ(match(named_op("add", either_order, a), sum), (Captures{{"a", y}, {"b", x}}));
}

TEST_F(PatternMatch, TakesAnOptionalPartIfItIsThere) {
  const Pattern pattern = named_op("mul", a, b).optionally([](const Pattern& product) {
    return named_op("add", product, Pattern::any("c"));
  });
  EXPECT_EQ(match(pattern, sum), (Captures{{"a", x}, {"b", y}, {"c", y}}));
  EXPECT_EQ(match(pattern, scaled), (Captures{{"a", x}, {"b", y}}));
}

TEST_F(PatternMatch, SaysWhyOnlyIfAllElseFits) {
  const Pattern by_constant = named_op("mul", a, Pattern::constant("b"));
  EXPECT_TRUE(match(by_constant, halved));
  EXPECT_FALSE(match(named_op("add", by_constant, a), sum));
  EXPECT_EQ(reason, "");
  EXPECT_FALSE(match(by_constant, scaled));
  EXPECT_EQ(reason, "'b' is not a constant");
}

TEST_F(PatternMatch, ComparesConstantsToSixDigits) {
  EXPECT_TRUE(match(named_op("mul", a, Pattern::near(0.5000001)), halved));
  EXPECT_FALSE(match(named_op("mul", a, Pattern::near(0.5001)), halved));
  EXPECT_FALSE(match(named_op("mul", a, Pattern::near(0.5)), scaled));
}

}  // namespace
}  // namespace tenon
