#pragma once

// The semantics of each kind of expression, which constant folding and the interpreter share.
// Values are held as float, double, or int64_t for every integer type and for booleans.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "expr/expr.h"
#include "support/error.h"

namespace tenon::scalar {

inline int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

inline int64_t wrapping_mul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

inline int64_t cut_div(int64_t a, int64_t b) {
  if (b == 0) return a;
  return b == -1 ? wrapping_mul(a, -1) : a / b;
}

inline int64_t cut_rem(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

inline int64_t floor_div(int64_t a, int64_t b) {
  const int64_t rest = cut_rem(a, b);
  return cut_div(a, b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
}

inline int64_t floor_mod(int64_t a, int64_t b) {
  const int64_t rest = cut_rem(a, b);
  return rest + (rest != 0 && (rest < 0) != (b < 0) ? b : 0);
}

/// The arithmetic of one integer type, on values extended to 64 bits.
class IntegerType {
 public:
  explicit IntegerType(DType type)
      : spare_(64 - info(type).bits),
        signed_(is_signed(type)),
        mask_(UINT64_MAX >> spare_),
        sign_bit_(signed_ ? (mask_ >> 1) + 1 : 0) {}

  int bits() const { return 64 - spare_; }
  bool has_sign() const { return signed_; }
  int64_t lowest() const { return signed_ ? Interval::kLowest >> spare_ : 0; }
  int64_t highest() const { return wrap(~lowest()); }

  /// It has no shift, so that a loop of it vectorises on any x86.
  int64_t wrap(int64_t value) const {
    return static_cast<int64_t>(((static_cast<uint64_t>(value) & mask_) ^ sign_bit_) - sign_bit_);
  }

  bool less(int64_t a, int64_t b) const {
    return signed_ ? a < b : static_cast<uint64_t>(a) < static_cast<uint64_t>(b);
  }

  int64_t convert(int64_t value) const { return bits() == 1 ? int64_t{value != 0} : wrap(value); }

  int64_t convert(double value) const {
    if (bits() == 1) return int64_t{value != 0};
    if (std::isnan(value)) return 0;
    if (value <= static_cast<double>(lowest())) return lowest();
    if (value >= std::ldexp(1.0, signed_ ? bits() - 1 : bits())) return highest();
    return signed_ ? static_cast<int64_t>(value)
                   : static_cast<int64_t>(static_cast<uint64_t>(value));
  }

  template <std::floating_point T>
  T to_real(int64_t value) const {
    return signed_ ? static_cast<T>(value) : static_cast<T>(static_cast<uint64_t>(value));
  }

 private:
  int spare_;
  bool signed_;
  uint64_t mask_;
  uint64_t sign_bit_;
};

/// Calls `use` with a zero of the type that holds values of `type`.
template <typename Use>
decltype(auto) with_holder(DType type, const Use& use) {
  if (type == DType::Float32) return use(0.0F);
  if (type == DType::Float64) return use(0.0);
  return use(int64_t{0});
}

template <typename T>
using Holder = std::conditional_t<std::floating_point<T>, T, int64_t>;

/// Calls `use` with a zero of the type that stores `type` in memory.
template <typename Use>
decltype(auto) with_storage(DType type, const Use& use) {
  switch (type) {
    case DType::Float32: return use(0.0F);
    case DType::Float64: return use(0.0);
    case DType::Int8: return use(int8_t{0});
    case DType::Int16: return use(int16_t{0});
    case DType::Int32: return use(int32_t{0});
    case DType::Bool:
    case DType::UInt8: return use(uint8_t{0});
    case DType::Float16:
    case DType::BFloat16:
    case DType::UInt16: return use(uint16_t{0});
    case DType::UInt32: return use(uint32_t{0});
    default: return is_narrow(type) ? use(uint8_t{0}) : use(int64_t{0});
  }
}

template <typename Stored>
Holder<Stored> read(const std::byte* data, int64_t position) {
  Stored value;
  std::memcpy(&value, data + (position * sizeof value), sizeof value);
  return value;  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
}

template <typename Stored>
void write(std::byte* data, int64_t position, Holder<Stored> held) {
  const auto value = static_cast<Stored>(held);
  std::memcpy(data + (position * sizeof value), &value, sizeof value);
}

// Each `with_...` below calls `use` with a function object, so that a caller's loop over many
// elements is compiled once for each operation, with the choice outside it.

template <typename From, typename To, typename Use>
decltype(auto) with_conversion(Kind kind, DType from, DType to, const Use& use) {
  constexpr bool from_real = std::floating_point<From>;
  constexpr bool to_real = std::floating_point<To>;
  if constexpr (from_real && to_real) {
    return use([](From x) { return static_cast<To>(x); });
  } else if constexpr (from_real) {
    using Bits = std::conditional_t<sizeof(From) == 4, int32_t, int64_t>;
    const IntegerType type(to);
    if (kind == Kind::Bitcast)
      return use([=](From x) { return type.wrap(std::bit_cast<Bits>(x)); });
    return use([=](From x) { return type.convert(double{x}); });
  } else if constexpr (to_real) {
    using Bits = std::conditional_t<sizeof(To) == 4, int32_t, int64_t>;
    if (kind == Kind::Bitcast)
      return use([](From x) { return std::bit_cast<To>(static_cast<Bits>(x)); });
    return use([type = IntegerType(from)](From x) { return type.to_real<To>(x); });
  } else {
    if (to == DType::Bool) return use([](From x) { return int64_t{x != 0}; });
    return use([type = IntegerType(to)](From x) { return type.wrap(x); });
  }
}

template <std::floating_point T, typename Use>
decltype(auto) with_unary(Kind kind, DType /*type*/, const Use& use) {
  switch (kind) {
    case Kind::Neg: return use([](T x) { return -x; });
    case Kind::Abs: return use([](T x) { return std::abs(x); });
    case Kind::Sqrt: return use([](T x) { return std::sqrt(x); });
    case Kind::Floor: return use([](T x) { return std::floor(x); });
    case Kind::Ceil: return use([](T x) { return std::ceil(x); });
    case Kind::Round: return use([](T x) { return std::nearbyint(x); });
    case Kind::Exp: return use([](T x) { return std::exp(x); });
    case Kind::Log: return use([](T x) { return std::log(x); });
    case Kind::Erf: return use([](T x) { return std::erf(x); });
    case Kind::Tanh: return use([](T x) { return std::tanh(x); });
    case Kind::Expm1: return use([](T x) { return std::expm1(x); });
    case Kind::Log1p: return use([](T x) { return std::log1p(x); });
    case Kind::Tan: return use([](T x) { return std::tan(x); });
    case Kind::Asin: return use([](T x) { return std::asin(x); });
    case Kind::Acos: return use([](T x) { return std::acos(x); });
    case Kind::Atan: return use([](T x) { return std::atan(x); });
    case Kind::Sinh: return use([](T x) { return std::sinh(x); });
    case Kind::Cosh: return use([](T x) { return std::cosh(x); });
    case Kind::Asinh: return use([](T x) { return std::asinh(x); });
    case Kind::Acosh: return use([](T x) { return std::acosh(x); });
    case Kind::Atanh: return use([](T x) { return std::atanh(x); });
    case Kind::Sin: return use([](T x) { return std::sin(x); });
    case Kind::Cos: return use([](T x) { return std::cos(x); });
    default: internal_error("no such unary operation on floats");
  }
}

template <std::integral T, typename Use>
decltype(auto) with_unary(Kind kind, DType dtype, const Use& use) {
  const IntegerType type(dtype);
  switch (kind) {
    case Kind::Neg: return use([=](T x) { return type.wrap(wrapping_mul(x, -1)); });
    case Kind::Abs:
      return use([=](T x) { return type.less(x, 0) ? type.wrap(wrapping_mul(x, -1)) : x; });
    case Kind::Not: return use([=](T x) { return type.wrap(~x); });
    case Kind::PopCount:
      return use(
          [=](T x) -> T { return std::popcount(static_cast<uint64_t>(x) << (64 - type.bits())); });
    default: internal_error("no such unary operation on integers");
  }
}

template <std::floating_point T, typename Use>
decltype(auto) with_binary(Kind kind, DType /*type*/, const Use& use) {
  switch (kind) {
    case Kind::Add: return use([](T a, T b) { return a + b; });
    case Kind::Sub: return use([](T a, T b) { return a - b; });
    case Kind::Mul: return use([](T a, T b) { return a * b; });
    case Kind::Div: return use([](T a, T b) { return a / b; });
    case Kind::Rem: return use([](T a, T b) { return std::fmod(a, b); });
    case Kind::Min: return use([](T a, T b) { return b < a || std::isnan(b) ? b : a; });
    case Kind::Max: return use([](T a, T b) { return b > a || std::isnan(b) ? b : a; });
    case Kind::Pow: return use([](T a, T b) { return std::pow(a, b); });
    case Kind::Equal: return use([](T a, T b) { return int64_t{a == b}; });
    case Kind::Less: return use([](T a, T b) { return int64_t{a < b}; });
    case Kind::LessEqual: return use([](T a, T b) { return int64_t{a <= b}; });
    default: internal_error("no such binary operation on floats");
  }
}

template <std::integral T, typename Use>
decltype(auto) with_binary(Kind kind, DType dtype, const Use& use) {
  const IntegerType type(dtype);
  using U = uint64_t;
  if (!type.has_sign() && (kind == Kind::Div || kind == Kind::FloorDiv)) {
    return use([](U a, U b) { return static_cast<T>(a / std::max<U>(b, 1)); });
  }
  if (!type.has_sign() && (kind == Kind::Rem || kind == Kind::FloorMod)) {
    return use([](U a, U b) { return static_cast<T>(a % std::max<U>(b, 1)); });
  }
  const int last_bit = type.bits() - 1;
  switch (kind) {
    case Kind::Add: return use([=](T a, T b) { return type.wrap(wrapping_add(a, b)); });
    case Kind::Sub: return use([=](U a, U b) { return type.wrap(static_cast<T>(a - b)); });
    case Kind::Mul: return use([=](T a, T b) { return type.wrap(wrapping_mul(a, b)); });
    case Kind::Div: return use([=](T a, T b) { return type.wrap(cut_div(a, b)); });
    case Kind::Rem: return use([](T a, T b) { return cut_rem(a, b); });
    case Kind::FloorDiv: return use([=](T a, T b) { return type.wrap(floor_div(a, b)); });
    case Kind::FloorMod: return use([](T a, T b) { return floor_mod(a, b); });
    case Kind::Min: return use([=](T a, T b) { return type.less(b, a) ? b : a; });
    case Kind::Max: return use([=](T a, T b) { return type.less(a, b) ? b : a; });
    case Kind::And: return use([](T a, T b) { return a & b; });
    case Kind::Or: return use([](T a, T b) { return a | b; });
    case Kind::Xor: return use([](T a, T b) { return a ^ b; });
    case Kind::ShiftLeft: return use([=](T a, T b) { return type.wrap(a << (b & last_bit)); });
    case Kind::ShiftRight:
      if (type.has_sign()) return use([=](T a, T b) { return a >> (b & last_bit); });
      return use([=](U a, U b) { return static_cast<T>(a >> (b & last_bit)); });
    case Kind::Equal: return use([](T a, T b) { return int64_t{a == b}; });
    case Kind::Less: return use([=](T a, T b) { return int64_t{type.less(a, b)}; });
    case Kind::LessEqual: return use([=](T a, T b) { return int64_t{!type.less(b, a)}; });
    default: internal_error("no such binary operation on integers");
  }
}

}  // namespace tenon::scalar
