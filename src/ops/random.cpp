#include "ops/random.h"

#include <cmath>
#include <numbers>

#include "ops/checks.h"
#include "ops/reduction.h"
#include "support/error.h"

namespace tenon::ops {
namespace {

Expr word(uint64_t bits) { return integer(DType::UInt64, static_cast<int64_t>(bits)); }

/// Number `count` of the SplitMix64 sequence that starts from `key`.
Expr random_bits(const Expr& key, const Expr& count) {
  const auto fold = [](const Expr& x, int shift) {
    return binary(Kind::Xor, x, binary(Kind::ShiftRight, x, shift));
  };
  const Expr state = key + (cast(DType::UInt64, count) + 1) * word(0x9e3779b97f4a7c15);
  return fold(fold(fold(state, 30) * word(0xbf58476d1ce4e5b9), 27) * word(0x94d049bb133111eb), 31);
}

Expr uniform(DType type, const Expr& key, const Expr& count) {
  const bool is_double = type == DType::Float64;
  const int digits = is_double ? 53 : 24;
  const Expr top = binary(Kind::ShiftRight, random_bits(key, count), 64 - digits);
  return cast(type, cast(is_double ? DType::Int64 : DType::Int32, top)) *
         real(type, std::ldexp(1.0, -digits));
}

/// Draws a normal number by the Box-Muller transform.
Expr normal(DType type, const Expr& key, const Expr& count) {
  const Expr radius = sqrt(-2 * log(1 - uniform(type, key, 2 * count)));
  const Expr angle = uniform(type, key, 2 * count + 1) * real(type, std::numbers::pi);
  return radius * unary(Kind::Cos, angle);
}

}  // namespace

Value Random::define(Builder& b, const Values& /*inputs*/) const {
  ensure(is_float(type), "random numbers are floats");
  const auto draw = distribution == Distribution::Uniform ? uniform : normal;
  return b.compute(shape, [&](const Exprs& at) { return draw(type, key, flatten(at, shape)); });
}

// Samples by an exponential race, which is equivalent to the Gumbel-max trick. Each class draws a
// waiting time at a rate proportional to its probability, and the shortest wins. Positive floats
// order as their bits do, so one Min reduction finds the time, with the class in the low 32 bits.
Value Multinomial::define(Builder& b, const Values& inputs) const {
  constexpr int kHalf = 32;
  const Value logits = inputs[0];
  common_type(b, inputs, Domain::Float);
  if (b.rank(logits) != 2) model_error("it takes a matrix, not {}", b.type(logits));
  const Shape shape{b.shape(logits)[0], samples};
  const Expr classes = b.shape(logits)[1];
  b.require((classes > 0) & (classes <= int64_t{1} << kHalf),
            Message("cannot draw from {} classes", classes));
  const Value highest = b(Reduce{Reducer::Max, {1}}, {logits});
  const Value slowness = b.compute(b.shape(logits), [&](const Exprs& at) {
    return exp(cast(DType::Float32, b.load(highest, {at[0], 0}) - b.load(logits, at)));
  });
  const Value first =
      b.reduce(Reducer::Min, shape, {classes}, [&](const Exprs& at, const Exprs& over) {
        const Expr chance = uniform(DType::Float32, key, flatten(at, shape) * classes + over[0]);
        const Expr wait = -log(max(chance, real(DType::Float32, 0x1p-25)));
        const Expr time = bitcast(DType::UInt32, wait * b.load(slowness, {at[0], over[0]}));
        return binary(Kind::ShiftLeft, cast(DType::UInt64, time), kHalf) |
               cast(DType::UInt64, over[0]);
      });
  return b.compute(shape, [&](const Exprs& at) {
    return cast(DType::Int64, cast(DType::UInt32, b.load(first, at)));
  });
}

Expr seeded_key(const Expr& key, int64_t seed) {
  return random_bits(random_bits(key, 0), integer(DType::UInt64, seed));
}

}  // namespace tenon::ops
