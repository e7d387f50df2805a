#include "expr/narrow.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "expr/arithmetic.h"

namespace tenon {
namespace {

/// What a format does with the codes that are not finite numbers.
enum class Specials : uint8_t {
  Ieee,          ///< The highest exponent holds infinity and the NaNs.
  HighestIsNan,  ///< No infinity.
  MinusZeroIsNan,
  None,
};

/// A sign, an exponent and a fraction, with subnormal numbers.
struct Format {
  DType type;
  int fraction_bits;
  int bias;
  Specials specials;

  int sign_position() const { return info(type).bits - 1; }
  int64_t magnitude_mask() const { return Interval::kHighest >> (63 - sign_position()); }
  int64_t infinity() const { return magnitude_mask() >> fraction_bits << fraction_bits; }

  int64_t largest() const {
    if (specials == Specials::Ieee) return infinity() - 1;
    return magnitude_mask() - (specials == Specials::HighestIsNan ? 1 : 0);
  }

  /// The code of NaN. A format with no NaN gives minus zero.
  int64_t nan() const {
    if (specials == Specials::Ieee) return infinity() | (int64_t{1} << (fraction_bits - 1));
    return magnitude_mask() + (specials == Specials::HighestIsNan ? 0 : 1);
  }

  /// The integer type for arithmetic on a wide format's bits.
  DType word() const { return type == DType::Float64 ? DType::UInt64 : DType::UInt32; }
};

constexpr auto kFormats = std::to_array<Format>({
    {DType::Float64, 52, 1023, Specials::Ieee},
    {DType::Float32, 23, 127, Specials::Ieee},
    {DType::Float16, 10, 15, Specials::Ieee},
    {DType::BFloat16, 7, 127, Specials::Ieee},
    {DType::Float8E4M3Fn, 3, 7, Specials::HighestIsNan},
    {DType::Float8E4M3FnUz, 3, 8, Specials::MinusZeroIsNan},
    {DType::Float8E5M2, 2, 15, Specials::Ieee},
    {DType::Float8E5M2FnUz, 2, 16, Specials::MinusZeroIsNan},
    {DType::Float6E2M3, 3, 1, Specials::None},
    {DType::Float6E3M2, 2, 3, Specials::None},
    {DType::Float4E2M1, 1, 1, Specials::None},
});

// `Float8E8M0` is an exponent alone.
constexpr int kPowerBias = 127;
constexpr int kPowerNan = 255;

const Format& format_of(DType type) { return *std::ranges::find(kFormats, type, &Format::type); }

Expr shift_left(const Expr& x, int count) { return binary(Kind::ShiftLeft, x, count); }
Expr shift_right(const Expr& x, int count) { return binary(Kind::ShiftRight, x, count); }

/// Whether `type` reaches as far as float32, both into its subnormals and past its exact integers.
bool has_full_range(DType type) { return type == DType::BFloat16 || type == DType::Float8E8M0; }

/// The spacing of a format's subnormal numbers, as a power of two.
int least_exponent(const Format& format) { return 1 - format.bias - format.fraction_bits; }

/// A float that rounds to `type` just as the integer `x` does.
Expr integer_as_float(DType type, const Expr& x) {
  if (!has_full_range(type) || info(x.type()).bits <= 16) return cast(DType::Float32, x);
  Expr nearest = cast(DType::Float64, x);
  if (info(x.type()).bits < 64) return nearest;
  // The bits that float64 would round away are gathered into one, which breaks false ties.
  constexpr int64_t kLost = 0x7ff;
  const Expr value = x.type() == DType::Index ? cast(DType::Int64, x) : x;
  const Expr gathered = (value | ((value & kLost) + kLost)) & ~kLost;
  return select(abs(nearest) < int64_t{1} << 53, nearest, cast(DType::Float64, gathered));
}

/// The code of the nearest magnitude, as if the exponent had no upper limit.
Expr round_magnitude(const Format& to, const Format& from, const Expr& magnitude) {
  const int dropped = from.fraction_bits - to.fraction_bits;
  const Expr rebiased = magnitude - (int64_t{from.bias - to.bias} << from.fraction_bits);
  const Expr is_odd = shift_right(rebiased, dropped) & 1;
  Expr normal = shift_right(rebiased + ((int64_t{1} << (dropped - 1)) - 1) + is_odd, dropped);
  if (from.bias == to.bias) return normal;
  // Adding this leaves the number of subnormal steps in the low bits, rounded.
  const Expr shifter = real(from.type, std::ldexp(1.0, least_exponent(to) + from.fraction_bits));
  const Expr steps =
      bitcast(from.word(), bitcast(from.type, magnitude) + shifter) - bitcast(from.word(), shifter);
  return select(magnitude < int64_t{from.bias - to.bias + 1} << from.fraction_bits, steps, normal);
}

Expr encode_float(const Format& to, const Expr& x, bool saturate) {
  const Format& from = format_of(x.type());
  const Expr bits = bitcast(from.word(), x);
  const Expr magnitude = bits & from.magnitude_mask();
  // The code after the largest number's is infinity or NaN, where there is either.
  const bool stays_finite = to.specials == Specials::None || (saturate && byte_size(to.type) == 1);
  const Expr number =
      min(round_magnitude(to, from, magnitude), to.largest() + (stays_finite ? 0 : 1));
  const Expr code = select(magnitude > from.infinity(), to.nan(), number);
  const Expr sign = shift_left(shift_right(bits, from.sign_position()), to.sign_position());
  if (to.specials == Specials::MinusZeroIsNan) return select(equal(code, 0), code, code | sign);
  return code | sign;
}

Expr decode_float(const Format& to, const Format& from, const Expr& code) {
  const int added = to.fraction_bits - from.fraction_bits;
  if (from.bias == to.bias) return shift_left(code, added);
  const Expr magnitude = code & from.magnitude_mask();
  const Expr aligned = shift_left(magnitude, added);
  const Expr step = real(to.type, std::ldexp(1.0, least_exponent(from)));
  Expr bits = select(magnitude < 1 << from.fraction_bits,
                     bitcast(to.word(), cast(to.type, cast(DType::Int32, magnitude)) * step),
                     aligned + (int64_t{to.bias - from.bias} << to.fraction_bits));
  if (from.specials == Specials::MinusZeroIsNan) {
    bits = select(equal(code, from.nan()), to.nan(), bits);
  } else if (from.specials != Specials::None) {
    bits = select(magnitude > from.largest(), aligned | to.infinity(), bits);
  }
  return bits | shift_left(shift_right(code, from.sign_position()), to.sign_position());
}

/// Encodes the magnitude of `x` as Float8E8M0.
Expr encode_power(const Expr& x, const Narrowing& how) {
  const Format& from = format_of(x.type());
  const auto bits_of = [&](double fraction, int exponent) {
    return bitcast(from.word(), real(from.type, std::ldexp(fraction, exponent)));
  };
  const Expr magnitude = bitcast(from.word(), x) & from.magnitude_mask();
  const Expr least = bits_of(1, -kPowerBias);
  const int64_t unit = int64_t{1} << from.fraction_bits;
  int64_t carry = 0;
  // The least number with code 1, which is a special case because it may be subnormal.
  Expr second = bits_of(2, -kPowerBias);
  if (how.rounding == PowerRounding::Up) {
    carry = unit - 1;
    second = least + 1;
  } else if (how.rounding == PowerRounding::Nearest) {
    carry = unit / 2;
    second = bits_of(1.5, -kPowerBias);
  }
  const Expr exponent = shift_right(magnitude + carry, from.fraction_bits);
  const Expr code =
      select(magnitude < second, 0, min(exponent - (from.bias - kPowerBias), kPowerNan - 1));
  const Expr is_lost = how.saturate ? magnitude > from.infinity()
                                    : (magnitude < least) | (magnitude > bits_of(1, kPowerBias));
  return select(is_lost, kPowerNan, code);
}

Expr decode_power(const Format& to, const Expr& code) {
  const Expr least = bitcast(to.word(), real(to.type, std::ldexp(1.0, -kPowerBias)));
  const Expr power = shift_left(code + (to.bias - kPowerBias), to.fraction_bits);
  return select(equal(code, kPowerNan), to.nan(), max(power, least));
}

Expr low_bits(const Expr& x, DType type) {
  return info(type).bits < 8 ? x & ((1 << info(type).bits) - 1) : x;
}

/// Truncates a float. One that `type` cannot hold becomes zero, as in ml_dtypes.
Expr integer_part(DType type, const Expr& x) {
  const int count = 1 << info(type).bits;
  const int lowest = is_signed(wide_type(type)) ? -count / 2 : 0;
  return cast(DType::Int32, select((x > lowest - 1) & (x < lowest + count), x, 0));
}

Expr encode(DType type, const Expr& x, const Narrowing& how) {
  if (info(type).category == Category::NarrowInteger) {
    const Expr number = is_float(x.type()) ? integer_part(type, x) : x;
    return bitcast(type, low_bits(cast(DType::UInt8, number), type));
  }
  const Expr number = is_float(x.type()) ? x : integer_as_float(type, x);
  const Expr code = type == DType::Float8E8M0 ? encode_power(number, how)
                                              : encode_float(format_of(type), number, how.saturate);
  return bitcast(type, cast(raw_type(type), code));
}

/// `type` is int8 for a narrow integer, and float32 or float64 for a narrow float.
Expr decode(DType type, const Expr& x) {
  const DType from = x.type();
  const Expr raw = low_bits(bitcast(raw_type(from), x), from);
  if (info(from).category == Category::NarrowInteger) {
    const int sign = is_signed(wide_type(from)) ? 1 << (info(from).bits - 1) : 0;
    return binary(Kind::Xor, cast(type, raw), sign) - sign;
  }
  const Format& to = format_of(type);
  const Expr code = cast(to.word(), raw);
  return bitcast(type, from == DType::Float8E8M0 ? decode_power(to, code)
                                                 : decode_float(to, format_of(from), code));
}

}  // namespace

DType wide_type(DType type) {
  if (info(type).category == Category::NarrowFloat) return DType::Float32;
  if (type == DType::Int4 || type == DType::Int2) return DType::Int8;
  return is_narrow(type) ? DType::UInt8 : type;
}

Expr narrow(DType type, const Expr& x, const Narrowing& how) {
  const Expr wide = cast(wide_type(x.type()), x);
  if (wide.is_constant()) return encode(type, wide, how);
  // Widening a 16-bit float loses nothing, so narrowing it again gives it back.
  if (byte_size(type) == 2 && wide.is(Kind::Cast) && wide.operand(0).type() == type)
    return wide.operand(0);
  // Both arms of a choice between a number and its rounding have that rounding.
  if (byte_size(type) == 2 && wide.is(Kind::Select) && wide.operand(1).is(Kind::Cast) &&
      wide.operand(1).operand(0).type() == type &&
      wide.operand(1).operand(0) == narrow(type, wide.operand(2), how))
    return wide.operand(1).operand(0);
  // The node keeps only the options that its type heeds, so that equal casts are one node.
  const bool saturates = how.saturate && info(type).bits == 8;
  const auto rounding = type == DType::Float8E8M0 ? how.rounding : PowerRounding::Nearest;
  const bool flushes = how.may_flush && type == DType::BFloat16 && wide.type() == DType::Float32;
  return detail::intern(
      Kind::Cast, type, {wide},
      (static_cast<int64_t>(rounding) << 2) | (int64_t{flushes} << 1) | int64_t{saturates});
}

Expr widen(DType type, const Expr& x) {
  DType exact = info(x.type()).category == Category::NarrowInteger ? DType::Int8 : DType::Float32;
  // These results could tell a float32 subnormal from zero, and a processor may flush it.
  if (has_full_range(x.type()) && (type == DType::Float64 || type == DType::Bool))
    exact = DType::Float64;
  return cast(type, x.is_constant() ? decode(exact, x) : detail::intern(Kind::Cast, exact, {x}));
}

bool is_narrow_cast(const Expr& expr) {
  return expr.is(Kind::Cast) && (is_narrow(expr.type()) || is_narrow(expr.operand(0).type()));
}

bool is_float16_cast(const Expr& expr) {
  const auto casts = [&](DType from, DType to) {
    return expr.is(Kind::Cast) && expr.operand(0).type() == from && expr.type() == to;
  };
  return casts(DType::Float16, DType::Float32) || casts(DType::Float32, DType::Float16);
}

Narrowing narrowing_of(const Expr& cast) {
  const int64_t options = cast.node()->payload;
  return {(options & 1) != 0, static_cast<PowerRounding>(options >> 2), (options & 2) != 0};
}

Expr expand_narrow_cast(const Expr& cast) {
  return is_narrow(cast.type()) ? encode(cast.type(), cast.operand(0), narrowing_of(cast))
                                : decode(cast.type(), cast.operand(0));
}

}  // namespace tenon
