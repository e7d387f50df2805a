// The fast Fourier transform. A length with small factors uses mixed-radix Cooley-Tukey, with a
// matrix product for each factor. Any other length, or a symbolic one, uses Bluestein's algorithm,
// which is a cyclic convolution of a padded length that has small factors.

#include "ops/fourier.h"

#include <bit>
#include <numbers>

#include "ops/elementwise.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

/// A transform up to this length is one matrix product, since splitting it gains nothing.
constexpr int64_t kShortLength = 64;
constexpr int64_t kBestFactor = 32;
constexpr int64_t kLargestFactor = 256;

struct Complex {
  Expr real;
  Expr imaginary;

  Expr part(const Expr& which) const { return select(which < 1, real, imaginary); }
  Complex operator*(const Complex& other) const {
    return {real * other.real - imaginary * other.imaginary,
            real * other.imaginary + imaginary * other.real};
  }
};

/// Computes `exp(2 pi i * power / period)`. The angle is reduced in integers, and zeros are exact.
Complex root_of_unity(DType type, const Expr& power, const Expr& period) {
  const Expr rest = floor_mod(power, period);
  const Expr angle = real(DType::Float64, 2 * std::numbers::pi) * cast(DType::Float64, rest) /
                     cast(DType::Float64, period);
  const auto unless = [&](const Expr& is_zero, Kind kind) {
    return select(is_zero, real(type, 0), cast(type, unary(kind, angle)));
  };
  return {unless(equal(4 * rest, period) | equal(4 * rest, 3 * period), Kind::Cos),
          unless(equal(2 * rest, period), Kind::Sin)};
}

Complex load_complex(const Builder& b, Value x, const Exprs& at) {
  const bool is_real = b.shape(x).back() == 1;
  return {b.load(x, concat(at, {0})), is_real ? real(b.dtype(x), 0) : b.load(x, concat(at, {1}))};
}

Value compute_complex(Builder& b, const Shape& shape,
                      const std::function<Complex(const Exprs&)>& body) {
  return b.compute(concat(shape, {2}),
                   [&](const Exprs& at) { return body(take(at, shape.size())).part(at.back()); });
}

/// The unscaled Cooley-Tukey transform, for a length that is the product of `factors`. `sign` is
/// the sign of the exponent.
Value transform(Builder& b, Value x, const Shape& factors, int64_t sign) {
  const DType type = b.dtype(x);
  const size_t lead = b.rank(x) - 2;
  const Shape batch = take(b.shape(x), lead);
  const Expr parts = b.shape(x).back();
  const Expr& radix = factors[0];
  const Expr rest = product(drop(factors, 1));

  const Value matrix = b.compute({radix, parts, 2 * radix}, [&](const Exprs& at) {
    const Complex root = root_of_unity(type, sign * at[0] * floor_div(at[2], 2), radix);
    const Expr which = floor_mod(at[2], 2);
    return select(at[1] < 1, root.part(which), Complex{-root.imaginary, root.real}.part(which));
  });
  const Value sums =
      b.reduce(Reducer::Sum, concat(batch, {rest, 2 * radix}), {radix, parts},
               [&](const Exprs& at, const Exprs& over) {
                 return b.load(x, concat(take(at, lead), {over[0] * rest + at[lead], over[1]})) *
                        b.load(matrix, concat(over, {at.back()}));
               });
  const auto sum = [&](const Exprs& at, const Expr& row, const Expr& column) {
    return b.load(sums, concat(take(at, lead), {row, column}));
  };
  if (factors.size() == 1) {
    return b.compute(concat(batch, {radix, 2}),
                     [&](const Exprs& at) { return sum(at, 0, 2 * at[lead] + at.back()); });
  }

  const Value twiddles = compute_complex(b, {radix, rest}, [&](const Exprs& at) {
    return root_of_unity(type, sign * at[0] * at[1], radix * rest);
  });
  const Value twiddled = compute_complex(b, concat(batch, {radix, rest}), [&](const Exprs& at) {
    return Complex{sum(at, at.back(), 2 * at[lead]), sum(at, at.back(), 2 * at[lead] + 1)} *
           load_complex(b, twiddles, drop(at, lead));
  });
  const Value inner = transform(b, twiddled, drop(factors, 1), sign);
  return b.compute(concat(batch, {radix * rest, 2}), [&](const Exprs& at) {
    const Exprs place{floor_mod(at[lead], radix), floor_div(at[lead], radix), at.back()};
    return b.load(inner, concat(take(at, lead), place));
  });
}

/// Factorises `length` into radices. Returns none if a prime factor is too large.
Integers small_factors(int64_t length) {
  Integers factors;
  const Integers candidates = [] {
    Integers best_first = iota(2, kBestFactor + 1);
    std::ranges::reverse(best_first);
    return concat(best_first, iota(kBestFactor + 1, kLargestFactor + 1));
  }();
  while (length > kShortLength) {
    const auto factor = std::ranges::find_if(
        candidates, [&](int64_t one) { return length % one == 0 && one * one <= length; });
    if (factor == candidates.end()) break;
    factors.push_back(*factor);
    length /= *factor;
  }
  return length > kLargestFactor ? Integers() : concat(factors, {length});
}

/// The radices of Bluestein's convolution, whose product is at least `2 * length - 1`.
Shape padded_factors(Builder& b, const Expr& length) {
  if (const auto known = length.as_integer()) {
    const uint64_t power = std::bit_ceil(static_cast<uint64_t>((2 * *known) - 1));
    return to_exprs(small_factors(static_cast<int64_t>(power)));
  }
  const Expr root = unary(Kind::Ceil, sqrt(cast(DType::Float64, 2 * length)));
  const Expr side = b.read_sizes(b.elements(DType::Int64, {1}, {root}))[0];
  return {side, side};
}

/// Bluestein's algorithm. It works in float64, because the errors of its three transforms add up.
Value transform_by_convolution(Builder& b, Value x, int64_t sign) {
  constexpr DType kType = DType::Float64;
  const size_t lead = b.rank(x) - 2;
  const Shape batch = take(b.shape(x), lead);
  const Expr length = b.shape(x)[lead];
  const Shape factors = padded_factors(b, length);
  const Expr padded_length = product(factors);
  const Value wide = b(Cast{kType}, {x});
  const Value chirp = compute_complex(b, {padded_length}, [&](const Exprs& at) {
    const Expr distance = min(at[0], padded_length - at[0]);
    return root_of_unity(kType, -sign * distance * distance, 2 * length);
  });
  const auto dechirp = [&](const Complex& z, const Expr& index) {
    const Complex own = load_complex(b, chirp, {index});
    return z * Complex{own.real, -own.imaginary};
  };
  const Value padded = b.compute(concat(batch, {padded_length, 2}), [&](const Exprs& at) {
    const Complex z = dechirp(load_complex(b, wide, take(at, lead + 1)), at[lead]);
    return guarded(at[lead] < length, z.part(at.back()), real(kType, 0));
  });
  const Value signal = transform(b, padded, factors, -1);
  const Value filter = transform(b, chirp, factors, -1);
  const Value spectrum = compute_complex(b, concat(batch, {padded_length}), [&](const Exprs& at) {
    return load_complex(b, signal, at) * load_complex(b, filter, {at.back()});
  });
  const Value convolved = transform(b, spectrum, factors, 1);
  return b.compute(concat(batch, {length, 2}), [&](const Exprs& at) {
    const Complex z = dechirp(load_complex(b, convolved, take(at, lead + 1)), at[lead]);
    return cast(b.dtype(x), z.part(at.back()) / cast(kType, padded_length));
  });
}

}  // namespace

Value fourier_transform(Builder& b, Value x, bool inverse) {
  const Expr length = b.shape(x)[b.rank(x) - 2];
  b.require(length > 0, Message("the transform has length {}", length));
  const int64_t sign = inverse ? 1 : -1;
  const auto known = length.as_integer();
  const Integers factors = known ? small_factors(*known) : Integers();
  const Value result = factors.empty() ? transform_by_convolution(b, x, sign)
                                       : transform(b, x, to_exprs(factors), sign);
  return inverse ? div(b, result, b.scalar(cast(b.dtype(x), length))) : result;
}

}  // namespace tenon::ops
