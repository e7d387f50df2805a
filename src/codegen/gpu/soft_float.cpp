// Each operation takes its operands apart, works on their significands with some spare bits, and
// rounds once. The lowest bit is sticky: it is set if any bit below it was.

#include "codegen/gpu/soft_float.h"

#include <array>
#include <cmath>
#include <numbers>

#include "expr/arithmetic.h"
#include "expr/scalar.h"

namespace tenon::codegen {
namespace {

constexpr DType kWord = DType::UInt64;
constexpr DType kExponent = DType::Int32;
constexpr int kLastBit = 63;

Expr word(uint64_t value) { return integer(kWord, static_cast<int64_t>(value)); }
Expr shift_left(const Expr& x, const Expr& count) {
  return binary(Kind::ShiftLeft, x, cast(x.type(), count));
}
Expr shift_right(const Expr& x, const Expr& count) {
  return binary(Kind::ShiftRight, x, cast(x.type(), count));
}
Expr bit_if(const Expr& condition) { return select(condition, word(1), word(0)); }
Expr differ(const Expr& a, const Expr& b) { return (a & !b) | (b & !a); }

Expr shift_sticky(const Expr& x, const Expr& count) {
  const Expr own = min(count, kLastBit);
  const Expr kept = shift_right(x, own);
  return kept | bit_if(!equal(shift_left(kept, own), x));
}

/// The upper half of a product of 128 bits.
Expr multiply_high(const Expr& a, const Expr& b) {
  const auto low = [](const Expr& x) { return x & word(UINT32_MAX); };
  const auto high = [](const Expr& x) { return shift_right(x, 32); };
  const Expr first = high(a) * low(b) + high(low(a) * low(b));
  const Expr second = low(a) * high(b) + low(first);
  return high(a) * high(b) + high(first) + high(second);
}

/// The number `significand * 2^exponent`, or its negative.
struct Parts {
  /// The same number, with the top bit of its significand set unless that is zero.
  Parts normalized() const {
    Expr smeared = significand;
    for (int count = 1; count <= kLastBit; count *= 2)
      smeared = smeared | shift_right(smeared, count);
    const Expr zeros = kLastBit + 1 - cast(kExponent, unary(Kind::PopCount, smeared));
    return {is_negative, shift_left(significand, zeros), exponent - zeros};
  }

  Expr is_negative;
  Expr significand;
  Expr exponent;
};

/// A binary format. Its functions take and give its bits as the low ones of a word.
struct Format {
  int64_t top_exponent() const { return (2 * bias) + 1; }
  Expr infinity() const { return word(top_exponent() << fraction_bits); }
  Expr nan() const { return infinity() | word(uint64_t{1} << (fraction_bits - 1)); }
  Expr sign() const { return word(uint64_t{1} << sign_bit); }

  Expr magnitude(const Expr& x) const { return x & (sign() - 1); }
  Expr is_negative(const Expr& x) const { return sign() <= x; }
  Expr is_zero(const Expr& x) const { return equal(magnitude(x), 0); }
  Expr is_finite(const Expr& x) const { return magnitude(x) < infinity(); }
  Expr is_nan(const Expr& x) const { return infinity() < magnitude(x); }
  Expr with_sign(const Expr& size, const Expr& negative) const {
    return size | select(negative, sign(), word(0));
  }

  Parts unpack(const Expr& x) const {
    const Expr field = max(shift_right(magnitude(x), fraction_bits), word(1));
    return {is_negative(x), magnitude(x) - shift_left(field - 1, fraction_bits),
            cast(kExponent, field) - (bias + fraction_bits)};
  }

  /// Rounds to the nearest, with ties to even.
  Expr pack(const Parts& number) const {
    const Parts own = number.normalized();
    const Expr field = own.exponent + (kLastBit + bias);
    // This leaves room for a carry, and shifts further for a denormal.
    const Expr placed = shift_sticky(own.significand, max(2 - field, 1));
    const int dropped = kLastBit - 1 - fraction_bits;
    const Expr under_half = word((uint64_t{1} << (dropped - 1)) - 1);
    const Expr rounded =
        shift_right(placed + under_half + (shift_right(placed, dropped) & 1), dropped);
    // The leading bit, and any carry, add to the exponent's field.
    const Expr size =
        shift_left(cast(kWord, clamp(field, 1, top_exponent()) - 1), fraction_bits) + rounded;
    return with_sign(select(equal(number.significand, 0), word(0), min(size, infinity())),
                     number.is_negative);
  }

  int fraction_bits;
  int64_t bias;
  int sign_bit;
};

constexpr Format kSingle{23, 127, 31};
constexpr Format kDouble{52, 1023, 63};
/// The bits of a word beyond those of a float64's significand.
constexpr int kSpareBits = 11;

Expr bits_of_single(const Expr& x) { return cast(kWord, bitcast(DType::UInt32, x)); }

Expr convert(const Format& to, const Format& from, const Expr& x) {
  const Expr special = select(from.is_nan(x), to.nan(), to.infinity());
  return select(from.is_finite(x), to.pack(from.unpack(x)),
                to.with_sign(special, from.is_negative(x)));
}

Expr from_integer(const Expr& x) {
  const Expr is_negative = is_signed(x.type()) ? x < 0 : boolean(false);
  const Expr bits = cast(kWord, x);
  return kDouble.pack({is_negative, select(is_negative, 0 - bits, bits), integer(kExponent, 0)});
}

Expr to_integer(DType type, const Expr& x) {
  const scalar::IntegerType range(type);
  const auto [is_negative, significand, exponent] = kDouble.unpack(x);
  const Expr whole =
      select(exponent < 0, shift_right(significand, min(-exponent, kLastBit)),
             select(exponent <= kSpareBits, shift_left(significand, exponent), word(UINT64_MAX)));
  const Expr saturated = select(is_negative, 0 - min(whole, 0 - word(range.lowest())),
                                min(whole, word(range.highest())));
  return cast(type, select(kDouble.is_nan(x), word(0), saturated));
}

Expr to_whole_number(Kind kind, const Expr& x) {
  const auto [is_negative, significand, exponent] = kDouble.unpack(x);
  const Expr quarters = shift_sticky(shift_left(significand, 2), -exponent);
  const Expr whole = shift_right(quarters, 2);
  const Expr rest = quarters & 3;
  const Expr grows = kind == Kind::Round
                         ? 2 < rest + (whole & 1)
                         : (0 < rest) & (kind == Kind::Floor ? is_negative : !is_negative);
  return select(exponent < 0,
                kDouble.pack({is_negative, whole + bit_if(grows), integer(kExponent, 0)}), x);
}

Expr add(const Expr& a, const Expr& b) {
  constexpr int kGuardBits = kSpareBits - 1;
  const Expr is_swapped = kDouble.magnitude(a) < kDouble.magnitude(b);
  const Expr larger = select(is_swapped, b, a);
  const Expr smaller = select(is_swapped, a, b);
  const Parts x = kDouble.unpack(larger);
  const Parts y = kDouble.unpack(smaller);
  const Expr subtracts = differ(x.is_negative, y.is_negative);
  const Expr part = shift_sticky(shift_left(y.significand, kGuardBits), x.exponent - y.exponent);
  const Expr sum = shift_left(x.significand, kGuardBits) + select(subtracts, 0 - part, part);
  const Expr is_negative = x.is_negative & !(subtracts & equal(sum, 0));
  return select(kDouble.is_finite(larger),
                kDouble.pack({is_negative, sum, x.exponent - kGuardBits}),
                select(subtracts & !kDouble.is_finite(smaller), kDouble.nan(), larger));
}

Expr has_nan(const Expr& a, const Expr& b) { return kDouble.is_nan(a) | kDouble.is_nan(b); }

Expr multiply(const Expr& a, const Expr& b) {
  const Parts x = kDouble.unpack(a).normalized();
  const Parts y = kDouble.unpack(b).normalized();
  const Expr is_negative = differ(x.is_negative, y.is_negative);
  const Expr product = multiply_high(x.significand, y.significand) |
                       bit_if(!equal(x.significand * y.significand, 0));
  const Expr is_undefined = has_nan(a, b) | kDouble.is_zero(a) | kDouble.is_zero(b);
  return select(
      kDouble.is_finite(a) & kDouble.is_finite(b),
      kDouble.pack({is_negative, product, x.exponent + y.exponent + (kLastBit + 1)}),
      select(is_undefined, kDouble.nan(), kDouble.with_sign(kDouble.infinity(), is_negative)));
}

/// Long division, in digits of `kSpareBits`.
Expr divide(const Expr& a, const Expr& b) {
  constexpr int kDigits = 5;
  const Parts x = kDouble.unpack(a).normalized();
  const Parts y = kDouble.unpack(b).normalized();
  const Expr is_negative = differ(x.is_negative, y.is_negative);
  const Expr divisor = shift_right(y.significand, kSpareBits);
  Expr rest = x.significand;
  Expr quotient = word(0);
  for (int i = 0; i < kDigits; ++i) {
    const Expr digit = rest / divisor;
    quotient = shift_left(quotient, kSpareBits) + digit;
    rest = shift_left(rest - digit * divisor, kSpareBits);
  }
  const Expr finite = kDouble.pack({is_negative, shift_left(quotient, 1) | bit_if(!equal(rest, 0)),
                                    x.exponent - y.exponent - ((kDigits * kSpareBits) + 1)});
  const Expr is_huge = (!kDouble.is_finite(a)) | kDouble.is_zero(b);
  const Expr is_tiny = (!kDouble.is_finite(b)) | kDouble.is_zero(a);
  const Expr extreme = kDouble.with_sign(select(is_huge, kDouble.infinity(), word(0)), is_negative);
  return select(has_nan(a, b) | (is_huge & is_tiny), kDouble.nan(),
                select(is_huge | is_tiny, extreme, finite));
}

Expr compare(Kind kind, const Expr& a, const Expr& b) {
  const auto rank = [](const Expr& x) {
    return select(kDouble.is_negative(x), 0 - x, x | kDouble.sign());
  };
  return (!has_nan(a, b)) & binary(kind, rank(a), rank(b));
}

/// An angle whose sine is `sin(rest * pi / 2^64)`, or its negative. `rest` is an int64.
struct Angle {
  Expr rest;
  Expr is_negated;
};

/// Payne and Hanek's reduction: of the bits of 1 / (2 pi), only 128 decide the fraction of a turn.
Angle reduce_angle(Kind kind, const Format& format, const Expr& x) {
  constexpr int kWordBits = 64;
  constexpr int kLeadingZeros = 2 * kWordBits;
  constexpr auto kTurnsOfARadian = std::to_array<uint64_t>({0,
                                                            0,
                                                            0x28be60db9391054a,
                                                            0x7f09d5f47d4d3770,
                                                            0x36d8a5664f10e410,
                                                            0x7f9458eaf7aef158,
                                                            0x6dc91b8e909374b8,
                                                            0x01924bba82746487,
                                                            0x3f877ac72c4a69cf,
                                                            0xba208d7d4baed121,
                                                            0x3a671c09ad17df90,
                                                            0x4e64758e60d4ce7d,
                                                            0x272117e2ef7e4a0e,
                                                            0xc7fe25fff7816603,
                                                            0xfbcbc462d6829b47,
                                                            0xdb4d9fb3c9f2c26d,
                                                            0xd3d18fd9a797fa8b,
                                                            0x5d49eeb1faf97c5e,
                                                            0xcf41ce7de294a4ba,
                                                            0x9afed7ec47e35742});
  const Parts parts = format.unpack(x);
  const Expr start = parts.exponent + kLeadingZeros;
  const auto table = [&](int offset) {
    Expr found = word(kTurnsOfARadian[offset]);
    for (int i = 1; i * kWordBits <= format.bias - format.fraction_bits + kLeadingZeros; ++i)
      found = select(i * kWordBits <= start, word(kTurnsOfARadian.at(i + offset)), found);
    return found;
  };
  const auto window = [&](int offset) {
    const Expr count = start & kLastBit;
    return shift_left(table(offset), count) |
           shift_right(shift_right(table(offset + 1), 1), kLastBit - count);
  };
  const Expr quarter = word(uint64_t{1} << (kLastBit - 1));
  const Expr turns = parts.significand * window(0) + multiply_high(parts.significand, window(1)) +
                     (kind == Kind::Cos ? quarter : word(0));
  const Expr is_odd = 2 * quarter <= turns + quarter;
  return {cast(DType::Int64, shift_left(turns, 1)),
          kind == Kind::Cos ? is_odd : differ(is_odd, parts.is_negative)};
}

/// Sums Taylor's series in fixed point.
Expr sine(Kind kind, const Expr& x) {
  constexpr int kTerms = 12;
  constexpr uint64_t kQuarterOfPi = 0xc90fdaa22168c234;
  const auto [rest, is_negated] = reduce_angle(kind, kDouble, x);
  const Expr size = select(rest < 0, 0 - cast(kWord, rest), cast(kWord, rest));
  // The angle and the coefficients are in units of 2^-63, and the square in units of 2^-62.
  const Expr angle = shift_left(multiply_high(size, word(kQuarterOfPi)), 1);
  const Expr square = multiply_high(angle, angle);
  std::array<uint64_t, kTerms> coefficients{uint64_t{1} << kLastBit};
  for (int i = 1; i < kTerms; ++i) coefficients[i] = coefficients[i - 1] / (i * ((2 * i) + 1)) * 2;
  Expr sum = word(coefficients.back());
  for (int i = kTerms - 1; i-- > 0;) sum = word(coefficients[i]) - multiply_high(square, sum);
  const Expr result = kDouble.pack(
      {differ(is_negated, rest < 0), multiply_high(angle, sum), integer(kExponent, 1 - kLastBit)});
  const auto constant = [](double value) { return word(std::bit_cast<uint64_t>(value)); };
  return select(kDouble.magnitude(x) < constant(0x1p-27), kind == Kind::Cos ? constant(1) : x,
                select(kDouble.is_finite(x), result, kDouble.nan()));
}

Expr cast_in_integers(DType to, DType from, const Expr& x) {
  if (from == DType::Float32) return convert(kDouble, kSingle, bits_of_single(x));
  if (to == DType::Float32) return bitcast(to, cast(DType::UInt32, convert(kSingle, kDouble, x)));
  return to == DType::Float64 ? from_integer(x) : to_integer(to, x);
}

}  // namespace

Expr in_integers(const Expr& node, const Exprs& operands) {
  const Kind kind = node.kind();
  const Expr& x = operands[0];
  const Expr& y = operands[std::min<size_t>(1, operands.size() - 1)];
  switch (kind) {
    case Kind::Bitcast: return cast(node.type() == DType::Float64 ? kWord : node.type(), x);
    case Kind::Cast: return cast_in_integers(node.type(), node.operand(0).type(), x);
    case Kind::Neg: return binary(Kind::Xor, x, kDouble.sign());
    case Kind::Abs: return kDouble.magnitude(x);
    case Kind::Floor:
    case Kind::Ceil:
    case Kind::Round: return to_whole_number(kind, x);
    case Kind::Sin:
    case Kind::Cos: return sine(kind, x);
    case Kind::Add: return add(x, y);
    case Kind::Sub: return add(x, binary(Kind::Xor, y, kDouble.sign()));
    case Kind::Mul: return multiply(x, y);
    case Kind::MulAdd: return add(multiply(x, y), operands[2]);
    case Kind::Div: return divide(x, y);
    case Kind::Min: return select(compare(Kind::Less, y, x) | kDouble.is_nan(y), y, x);
    case Kind::Max: return select(compare(Kind::Less, x, y) | kDouble.is_nan(y), y, x);
    case Kind::Equal:
    case Kind::Less:
    case Kind::LessEqual: return compare(kind, x, y);
    case Kind::Select:
    case Kind::Guarded: return with_operands(node, operands);
    default: return {};
  }
}

Expr sine_without_float64(Kind kind, const Expr& x) {
  // A minimax fit of (sin(r) - r) / r^3, from -pi / 2 to pi / 2.
  constexpr std::array kTail{-2.3889859e-08, 2.7525562e-06, -0.00019840874, 0.0083333310,
                             -0.16666667};
  const auto f32 = [](double value) { return real(DType::Float32, value); };
  const Expr bits = bits_of_single(x);
  const auto [rest, is_negated] = reduce_angle(kind, kSingle, bits);
  const Expr angle = cast(DType::Float32, rest) * f32(std::numbers::pi * 0x1p-64);
  const Expr square = angle * angle;
  Expr tail;
  for (const double one : kTail) tail = tail.defined() ? mul_add(tail, square, f32(one)) : f32(one);
  const Expr result = clamp(mul_add(angle * square, tail, angle), f32(-1), f32(1));
  return select(abs(x) < f32(1e-4), kind == Kind::Cos ? f32(1) : x,
                select(kSingle.is_finite(bits), select(is_negated, -result, result), f32(NAN)));
}

}  // namespace tenon::codegen
