#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "expr/arithmetic.h"
#include "expr/polynomial.h"
#include "expr/walk.h"
#include "printers.h"
#include "random.h"
#include "support/error.h"

namespace tenon {
namespace {

constexpr int kSeeds = 300;
constexpr int kPoints = 24;

using Point = std::unordered_map<Expr, int64_t>;

/// Shares no code with the compiler's own arithmetic.
int64_t calculate(Kind kind, int64_t a, int64_t b) {
  const int64_t divisor = b == 0 ? 1 : b;
  const auto floored = [&] {
    return static_cast<int64_t>(std::floor(static_cast<long double>(a) / divisor));
  };
  switch (kind) {
    case Kind::Add: return a + b;
    case Kind::Sub: return a - b;
    case Kind::Mul: return a * b;
    case Kind::Div: return a / divisor;
    case Kind::Rem: return a % divisor;
    case Kind::FloorDiv: return floored();
    case Kind::FloorMod: return a - floored() * divisor;
    case Kind::Min: return std::min(a, b);
    case Kind::Max: return std::max(a, b);
    case Kind::And: return a & b;
    case Kind::Or: return a | b;
    case Kind::Equal: return a == b;
    case Kind::Less: return a < b;
    case Kind::LessEqual: return a <= b;
    default: throw std::logic_error("not an operation on indices");
  }
}

int64_t value_at(const Expr& expr, const Point& point) {
  const auto operand = [&](size_t position) { return value_at(expr.operand(position), point); };
  switch (expr.kind()) {
    case Kind::Constant: return *expr.as_integer();
    case Kind::Variable: return point.at(expr);
    case Kind::Not: return 1 - operand(0);
    case Kind::Select: return operand(operand(0) != 0 ? 1 : 2);
    default: return calculate(expr.kind(), operand(0), operand(1));
  }
}

/// A simplified expression, with the value at each point of what was asked for.
struct Sample {
  Expr expr;
  std::array<int64_t, kPoints> values{};
  std::string recipe;
};

/// Random index expressions, and points at which every variable is within its range.
class Sampler {
 public:
  explicit Sampler(int seed) : random_(seed), points_(kPoints) {
    const Sample n = add_variable(size_symbol("n"), 1, 7);
    const Sample m = add_variable(size_symbol("m"), 1, 7);
    const Sample area = combine(Kind::Mul, n, m);
    const Sample padded = combine(Kind::Add, m, constant(2));
    sizes_ = {n, m, area, padded, combine(Kind::Mul, n, constant(4))};
    add_variable(size_symbol("maybe_empty"), 0, 3);
    add_variable(variable("any", DType::Index), -20, 20);
    add_variable(variable("small", DType::Index, {-3, 5}), -3, 5);
    for (const Sample& extent : {constant(4), constant(6), n, m, area, padded}) add_axis(extent);
    constexpr int kAttempts = 40;
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      const Sample sample = index(3);
      if (is_small(sample)) samples_.push_back(sample);
    }
  }

  const std::vector<Sample>& samples() const { return samples_; }
  const std::vector<Point>& points() const { return points_; }
  const std::vector<Sample>& variables() const { return variables_; }

  Sample combine(Kind kind, const Sample& a, const Sample& b) {
    Sample result{binary(kind, a.expr, b.expr), {}, {}};
    result.recipe = text("kind {} of {} and {}", static_cast<int>(kind), a.expr, b.expr);
    for (int i = 0; i < kPoints; ++i) result.values[i] = calculate(kind, a.values[i], b.values[i]);
    if (is_small(result)) samples_.push_back(result);
    return result;
  }

 private:
  static bool is_small(const Sample& sample) {
    return std::ranges::all_of(sample.values, [](int64_t x) { return std::abs(x) < 10000; });
  }

  static Sample constant(int64_t value) {
    Sample result{value, {}, {}};
    result.values.fill(value);
    return result;
  }

  template <typename Draw>
  Sample bind(const Expr& one, const Draw& draw) {
    Sample result{one, {}, {}};
    for (int i = 0; i < kPoints; ++i) points_[i][one] = result.values[i] = draw(i);
    return variables_.emplace_back(result);
  }

  Sample add_variable(const Expr& one, int64_t low, int64_t high) {
    return bind(one, [&](int) { return random_.between(low, high); });
  }

  /// Draws the two ends often, since that is where a bound that is off by one shows.
  void add_axis(const Sample& extent) {
    bind(axis(text("i{}", variables_.size()), extent.expr), [&](int i) {
      const int64_t last = extent.values[i] - 1;
      return random_.pick(std::array{int64_t{0}, last, random_.between(0, last)});
    });
  }

  Sample scale() {
    constexpr auto kScales = std::to_array({1, 2, 2, 3, 4, 4, 6, 8, 12, -1, -3});
    return random_.between(0, 2) == 0 ? random_.pick(sizes_) : constant(random_.pick(kScales));
  }

  Sample divisor(int depth) {
    if (random_.between(0, 3) > 0) return scale();
    const Sample any = index(depth);
    return std::ranges::count(any.values, 0) == 0 ? any : scale();
  }

  Sample choice(int depth) {
    const Kind kind = random_.pick(std::array{Kind::Less, Kind::LessEqual, Kind::Equal});
    const Sample a = index(depth);
    const Sample b = index(depth);
    const Sample condition = combine(kind, a, b);
    const Sample first = random_.between(0, 1) == 0 ? a : index(depth);
    Sample result{select(condition.expr, first.expr, b.expr), {}, "select on " + condition.recipe};
    for (int i = 0; i < kPoints; ++i) {
      result.values[i] = (condition.values[i] != 0 ? first : b).values[i];
    }
    return result;
  }

  Sample index(int depth) {
    if (depth == 0) {
      return random_.between(0, 4) == 0 ? constant(random_.between(-4, 9))
                                        : random_.pick(variables_);
    }
    const auto below = [&] { return static_cast<int>(random_.between(depth / 2, depth - 1)); };
    constexpr std::array kKinds = {Kind::Add,      Kind::Add,      Kind::Sub,      Kind::Mul,
                                   Kind::Div,      Kind::Rem,      Kind::FloorDiv, Kind::FloorDiv,
                                   Kind::FloorMod, Kind::FloorMod, Kind::Min,      Kind::Max,
                                   Kind::MulAdd,   Kind::MulAdd,   Kind::Select};
    const Kind kind = random_.pick(kKinds);
    if (kind == Kind::Select) return choice(below());
    const Sample a = index(below());
    if (kind == Kind::MulAdd) {
      const Sample scaled = combine(Kind::Mul, a, scale());
      return combine(Kind::Add, scaled, index(below()));
    }
    const bool divides = kind >= Kind::Div && kind <= Kind::FloorMod;
    return combine(kind, a, divides ? divisor(below()) : index(below()));
  }

  Random random_;
  std::vector<Point> points_;
  std::vector<Sample> variables_;
  std::vector<Sample> sizes_;
  std::vector<Sample> samples_;
};

TEST(IndexProperties, SimplifyingKeepsTheValueAndBoundsContainIt) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const Sampler sampler(seed);
    for (const Sample& sample : sampler.samples()) {
      for (int i = 0; i < kPoints; ++i) {
        ASSERT_EQ(value_at(sample.expr, sampler.points()[i]), sample.values[i])
            << "seed " << seed << ": " << sample.recipe << " gave " << sample.expr;
        ASSERT_TRUE(sample.expr.bounds().contains(sample.values[i]))
            << "seed " << seed << ": " << sample.expr;
      }
    }
  }
}

TEST(IndexProperties, NothingThatIsNegativeSomewhereIsProvedNonnegative) {
  for (int seed = 0; seed < kSeeds / 4; ++seed) {
    const Sampler sampler(seed);
    const Sample* previous = nullptr;
    for (const Sample& sample : sampler.samples()) {
      if (sample.expr.type() != DType::Index) continue;
      const Sample& other = previous != nullptr ? *previous : sample;
      for (const int64_t weight : {-1, 0, 1}) {
        for (const int64_t sign : {-1, 1}) {
          int64_t least = Interval::kHighest;
          for (int i = 0; i < kPoints; ++i) {
            least = std::min(least, sign * sample.values[i] + weight * other.values[i]);
          }
          const Polynomial reaches_minus_one =
              Polynomial(sample.expr) * sign + Polynomial(other.expr) * weight + (-least - 1);
          ASSERT_FALSE(provably_nonnegative(reaches_minus_one))
              << "seed " << seed << ": " << reaches_minus_one.to_expr();
        }
      }
      previous = &sample;
    }
  }
}

TEST(IndexProperties, SubstitutingNumbersForEveryVariableGivesTheValue) {
  for (int seed = 0; seed < kSeeds / 4; ++seed) {
    const Sampler sampler(seed);
    const Substitution numbers(sampler.points()[0].begin(), sampler.points()[0].end());
    for (const Sample& sample : sampler.samples()) {
      ASSERT_EQ(substitute(sample.expr, numbers).as_integer(), sample.values[0])
          << "seed " << seed << ": " << sample.expr;
    }
  }
}

TEST(IndexProperties, SplittingAnAxisKeepsTheValue) {
  for (int seed = 0; seed < kSeeds / 4; ++seed) {
    const Sampler sampler(seed);
    const Expr n = sampler.variables()[0].expr;
    const Expr m = sampler.variables()[1].expr;
    const auto spans_area = [&](const Sample& one) { return one.expr.extent() == n * m; };
    const Expr whole = std::ranges::find_if(sampler.variables(), spans_area)->expr;
    const Expr row = axis("row", n);
    const Expr column = axis("column", m);
    std::vector<Point> points = sampler.points();
    for (Point& point : points) {
      point[row] = point[whole] / point[m];
      point[column] = point[whole] % point[m];
    }
    for (const Sample& sample : sampler.samples()) {
      const Expr split = substitute(sample.expr, {{whole, row * m + column}});
      for (int i = 0; i < kPoints; ++i) {
        ASSERT_EQ(value_at(split, points[i]), sample.values[i])
            << "seed " << seed << ": " << sample.expr << " gave " << split;
      }
    }
  }
}

TEST(IndexProperties, AStrideIsTheChangeForOneStep) {
  for (int seed = 0; seed < kSeeds / 4; ++seed) {
    const Sampler sampler(seed);
    const Expr moved = sampler.variables().back().expr;
    Point next = sampler.points()[0];
    next[moved] = 1;
    Point first = next;
    first[moved] = 0;
    for (const Sample& sample : sampler.samples()) {
      if (sample.expr.type() != DType::Index) continue;
      const auto stride = stride_along(sample.expr, moved);
      if (!stride) continue;
      ASSERT_EQ(value_at(sample.expr, next) - value_at(sample.expr, first),
                value_at(*stride, sampler.points()[0]))
          << "seed " << seed << ": " << sample.expr;
    }
  }
}

Exprs random_shape(Random& random, const Exprs& sizes) {
  Exprs shape(random.between(1, 4));
  for (Expr& size : shape) size = random.pick(sizes);
  return shape;
}

void expect_round_trips(const Exprs& sizes) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    Random random(seed);
    const Exprs shape = random_shape(random, sizes);
    const Expr position = axis("position", product(shape));
    ASSERT_EQ(flatten(unflatten(position, shape), shape), product(shape) == 1 ? Expr(0) : position)
        << testing::PrintToString(shape);
    Exprs indices;
    for (const Expr& size : shape) indices.push_back(size == 1 ? Expr(0) : axis("i", size));
    ASSERT_EQ(unflatten(flatten(indices, shape), shape), indices) << testing::PrintToString(shape);
  }
}

TEST(Flatten, CancelsUnflattenOnConstantShapes) { expect_round_trips({1, 2, 3, 4, 7, 12, 64}); }

TEST(Flatten, CancelsUnflattenOnSymbolicShapes) {
  const Expr n = size_symbol("n");
  const Expr m = size_symbol("m");
  expect_round_trips({1, 3, 8, n, m, n * 2, n * m});
}

TEST(Flatten, CancelsUnflattenWhereSizesAreSumsAndQuotients) {
  const Expr n = size_symbol("n");
  const Expr m = size_symbol("m");
  expect_round_trips({3, n, n + 1, n + m, floor_div(m, 2), floor_div(m + 1, 2)});
}

TEST(IndexRules, FindTheSimplestForm) {
  const Expr n = size_symbol("n");
  const Expr m = size_symbol("m");
  const Expr x = variable("x", DType::Index);
  const Expr i = axis("i", n);
  const Expr j = axis("j", m);
  const Expr lane = axis("lane", 4);
  const std::vector<std::pair<Expr, Expr>> cases = {
      {x + n - x, n},
      {(n + 1) * (n - 1), n * n - 1},
      {n * m - m * n, 0},
      {floor_div(x * 4 + lane, 4), x},
      {floor_mod(x * 4 + lane, 4), lane},
      {floor_div(x * 4 + lane, 8), floor_div(x, 2)},
      {floor_div(i * m + j, m), i},
      {floor_mod(i * m + j, m), j},
      {floor_div(floor_div(x, 3), 5), floor_div(x, 15)},
      {floor_mod(floor_mod(x, 12), 4), floor_mod(x, 4)},
      {floor_div(x, 7) * 7 + floor_mod(x, 7), x},
      {floor_div(n * m * 6, m * 2), n * 3},
      {n / 2, floor_div(n, 2)},
      {min(i, n - 1), i},
      {max(n, 0), n},
      {min(n, Interval::kHighest), n},
      {max(x, n), max(n, x)},
      {in_range(i * m + j, n * m), boolean(true)},
      {floor_div(n, 2) <= n, boolean(true)},
      {floor_mod(x, m) < m, boolean(true)},
      {equal(n + 1, n), boolean(false)},
      {select(equal(n, m), n, m), m},
      {select(!(x < n), i, j), select(x < n, j, i)},
      {cast(DType::Index, cast(DType::Int64, n) * 3), n * 3},
  };
  for (size_t row = 0; row < cases.size(); ++row) {
    EXPECT_EQ(cases[row].first, cases[row].second) << "row " << row;
  }
}

TEST(IndexRules, OverflowIsAnError) {
  EXPECT_THROW(Expr(Interval::kHighest) + 1, Error);
  EXPECT_THROW(size_symbol("n") * kLargestSize * kLargestSize, Error);
}

TEST(Walk, SubstitutesAllAtOnce) {
  const Expr n = size_symbol("n");
  const Expr m = size_symbol("m");
  EXPECT_EQ(substitute(n - m * 2, {{n, m}, {m, n}}), m - n * 2);
}

TEST(Walk, OnlyALinearIndexHasAStride) {
  const Expr n = size_symbol("n");
  const Expr i = axis("i", n);
  EXPECT_EQ(stride_along(i * n * 2 + i + 5, i), n * 2 + 1);
  EXPECT_EQ(stride_along(n, i), Expr(0));
  EXPECT_FALSE(stride_along(i * i, i));
  EXPECT_FALSE(stride_along(i + floor_div(i, 2), i));
}

template <typename T>
void expect_integers_fold(DType type) {
  Random random(0);
  using Limits = std::numeric_limits<T>;
  const auto draw = [&] {
    return random.pick(std::array<T, 7>{0, 1, static_cast<T>(-1), Limits::min(), Limits::max(),
                                        static_cast<T>(random.bits()), 7});
  };
  const auto constant = [&](auto value) { return integer(type, static_cast<T>(value)); };
  for (int round = 0; round < kSeeds; ++round) {
    const T a = draw();
    const T b = draw();
    const __int128 wide = a;  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
    const T divisor = b == 0 ? T{1} : b;
    const int count = static_cast<int>(static_cast<uint64_t>(b) % (8 * sizeof(T)));
    const std::vector<std::pair<Kind, Expr>> cases = {
        {Kind::Add, constant(wide + b)},
        {Kind::Sub, constant(wide - b)},
        {Kind::Mul, constant(static_cast<uint64_t>(a) * static_cast<uint64_t>(b))},
        {Kind::Div, constant(wide / divisor)},
        {Kind::Rem, constant(wide % divisor)},
        {Kind::FloorMod, constant((wide % divisor + divisor) % divisor)},
        {Kind::Min, constant(std::min(a, b))},
        {Kind::Max, constant(std::max(a, b))},
        {Kind::Xor, constant(a ^ b)},
        {Kind::ShiftLeft, constant(static_cast<uint64_t>(a) << count)},
        {Kind::ShiftRight, constant(wide >> count)},
        {Kind::Less, boolean(a < b)},
        {Kind::LessEqual, boolean(a <= b)},
    };
    // The rules for a variable must agree with folding.
    const Expr x = variable("x", type);
    for (const auto& [kind, expected] : cases) {
      ASSERT_EQ(binary(kind, constant(a), constant(b)), expected) << constant(a) << constant(b);
      ASSERT_EQ(substitute(binary(kind, x, constant(b)), {{x, constant(a)}}), expected);
      ASSERT_EQ(substitute(binary(kind, constant(a), x), {{x, constant(b)}}), expected);
    }
    ASSERT_EQ(substitute(abs(x), {{x, constant(a)}}), constant(wide < 0 ? -wide : wide));
    ASSERT_EQ(cast(DType::Float32, constant(a)).as_real(), static_cast<float>(a));
  }
}

TEST(Folding, IntegersWrap) {
  expect_integers_fold<int8_t>(DType::Int8);
  expect_integers_fold<uint8_t>(DType::UInt8);
  expect_integers_fold<int32_t>(DType::Int32);
  expect_integers_fold<int64_t>(DType::Int64);
  expect_integers_fold<uint64_t>(DType::UInt64);
}

TEST(Folding, AHugeIntegerChosenByASizeStillWraps) {
  const Expr n = size_symbol("n");
  const Expr end = select(n < 2, integer(DType::Int64, Interval::kHighest), cast(DType::Int64, n));
  EXPECT_EQ(substitute(end + 1, {{n, 1}}), integer(DType::Int64, Interval::kLowest));
}

Expr f32(double value) { return real(DType::Float32, value); }

TEST(Folding, Float32RoundsAfterEachOperation) {
  Random random(0);
  for (int round = 0; round < kSeeds; ++round) {
    const float a = static_cast<float>(random.between(-100000, 100000)) / 7;
    const float b = static_cast<float>(random.between(1, 100000)) / 13;
    const float scaled = a * b;
    ASSERT_EQ((f32(a) * f32(b) + f32(a)).as_real(), scaled + a);
    ASSERT_EQ((f32(a) / f32(b) - f32(b)).as_real(), a / b - b);
    ASSERT_EQ(sqrt(f32(b)).as_real(), std::sqrt(b));
  }
  EXPECT_EQ(unary(Kind::Round, f32(2.5)), f32(2));
}

TEST(Folding, NanSurvives) {
  const Expr x = variable("x", DType::Float32);
  const Expr nan = f32(std::nan(""));
  for (const Expr& use :
       {x * 0, binary(Kind::Sub, x, x), min(x, 1), min(1, x), max(x, 1), max(1, x)}) {
    EXPECT_TRUE(substitute(is_nan(use), {{x, nan}}).is_true()) << use;
  }
}

TEST(Folding, FloatsSaturateOnTheWayToIntegers) {
  EXPECT_EQ(cast(DType::Int8, f32(300)).as_integer(), 127);
  EXPECT_EQ(cast(DType::UInt8, f32(-3)).as_integer(), 0);
  EXPECT_EQ(cast(DType::Int32, f32(-2.9)).as_integer(), -2);
  EXPECT_EQ(cast(DType::Int64, f32(1e30)).as_integer(), Interval::kHighest);
  EXPECT_EQ(cast(DType::Int32, f32(std::nan(""))).as_integer(), 0);
}

}  // namespace
}  // namespace tenon
