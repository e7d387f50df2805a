#include "interpreter/evaluate.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "expr/arithmetic.h"
#include "random.h"

namespace tenon {
namespace {

/// Small whole numbers, so that sums are exact in any order.
std::vector<float> random_floats(int64_t count) {
  Random random(count);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random.between(-9, 9));
  return values;
}

/// The formula's elements, where every load reads `data`.
template <typename T = float>
std::vector<T> run(const Formula& formula, const Integers& shape, const std::vector<float>& data) {
  const Tensor source = Tensor::copy_of(DType::Float32, shape, data.data());
  const Tensor result = evaluate(formula, [&](int) -> const Tensor& { return source; });
  std::vector<T> values(result.size());
  std::ranges::copy(result.bytes(), reinterpret_cast<std::byte*>(values.data()));
  return values;
}

Expr element(const Exprs& indices) { return load(DType::Float32, 0, indices); }

// Around the size of a block, and large enough to be shared between threads.
constexpr std::pair<int64_t, int64_t> kSizes[] = {
    {1, 1}, {3, 5}, {2, 513}, {513, 2}, {33, 31}, {3, 1024}, {3, 1025}, {2051, 3}, {727, 733}};

TEST(Evaluate, TransposesAtAwkwardSizes) {
  for (const auto& [rows, columns] : kSizes) {
    const auto data = random_floats(rows * columns);
    std::vector<float> expected;
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) expected.push_back(data[j * rows + i] * 2 + i);
    }
    const Exprs at = make_axes("i", {rows, columns});
    const Expr body = element({at[1], at[0]}) * 2 + cast(DType::Float32, at[0]);
    EXPECT_EQ(run({at, body}, {columns, rows}, data), expected) << rows << " by " << columns;
  }
}

TEST(Evaluate, ReducesRowsAtAwkwardSizes) {
  for (const auto& [rows, columns] : kSizes) {
    SCOPED_TRACE(testing::Message() << rows << " by " << columns);
    const auto data = random_floats(rows * columns);
    std::vector<float> sums(rows);
    std::vector<float> largest(rows, -100);
    for (int64_t i = 0; i < rows * columns; ++i) {
      sums[i / columns] += data[i];
      largest[i / columns] = std::max(largest[i / columns], data[i]);
    }
    const Exprs at = make_axes("i", {rows, columns});
    EXPECT_EQ(run({{at[0]}, element(at), {at[1]}, Reducer::Sum}, {rows, columns}, data), sums);
    EXPECT_EQ(run({{at[0]}, element(at), {at[1]}, Reducer::Max}, {rows, columns}, data), largest);
  }
}

TEST(Evaluate, ReducesSeveralAxesToAScalar) {
  const Exprs over = make_axes("r", {2, 3});
  EXPECT_EQ(run({{}, element(over), over, Reducer::Product}, {2, 3}, {1, 2, 3, 4, 5, -6}),
            std::vector<float>{-720});
}

TEST(Evaluate, ReducingNothingGivesTheIdentity) {
  const Exprs at = make_axes("i", {2, 0});
  EXPECT_EQ(run({{at[0]}, element({0}), {at[1]}, Reducer::Product}, {1}, {5}),
            (std::vector<float>{1, 1}));
  EXPECT_TRUE(run({at, element({0})}, {1}, {5}).empty());
}

TEST(Evaluate, SlidesAWindowOverPadding) {
  constexpr int64_t kLength = 1500;
  const auto data = random_floats(kLength);
  std::vector<float> expected(kLength);
  for (int64_t i = 0; i < kLength; ++i) {
    for (int64_t j = i - 2; j <= i + 2; ++j) expected[i] += j >= 0 && j < kLength ? data[j] : 100;
  }
  const Expr at = axis("i", kLength);
  const Expr tap = axis("r", 5);
  const Expr from = at + tap - 2;
  const Expr body = guarded(in_range(from, kLength), element({from}), 100);
  EXPECT_EQ(run({{at}, body, {tap}}, {kLength}, data), expected);
}

TEST(Evaluate, LoadsFromPositionsThatAreData) {
  const Expr at = axis("i", 4);
  EXPECT_EQ(run({{at}, element({cast(DType::Index, element({at}))})}, {4}, {2, 3, 1, 0}),
            (std::vector<float>{1, 0, 3, 2}));
}

TEST(Evaluate, NarrowSumsWrap) {
  const Expr over = axis("r", 3);
  EXPECT_EQ(run<int8_t>({{}, cast(DType::Int8, element({over})), {over}}, {3}, {100, 100, 1}),
            std::vector<int8_t>{-55});
}

}  // namespace
}  // namespace tenon
