#pragma once

// Conversions to and from the narrow types, as arithmetic on their bits. No target needs to know
// the formats, and subnormal numbers survive where floats are flushed to zero.

#include "expr/expr.h"

namespace tenon {

/// How a number becomes a power of two, in `Float8E8M0`. Halves go up.
enum class PowerRounding : uint8_t { Up, Down, Nearest };

struct Narrowing {
  /// Whether what is out of an 8-bit float's range becomes the nearest finite value, and not
  /// infinity or NaN. The smaller floats always saturate, and the larger never do.
  bool saturate = false;
  PowerRounding rounding = PowerRounding::Nearest;
};

/// The unsigned type that holds a narrow type's bits.
inline DType raw_type(DType type) { return byte_size(type) == 1 ? DType::UInt8 : DType::UInt16; }

/// The type to compute in, which holds each value of `type` exactly. Any that is not narrow is its
/// own.
DType wide_type(DType type);

/// Converts to a narrow type. Floats round once, to the nearest, and halves to even. Integers wrap.
Expr narrow(DType type, const Expr& x, const Narrowing& how);

/// Converts from a narrow type to one that is not.
Expr widen(DType type, const Expr& x);

/// The float16 that `wide` is the widening of to float32; else undefined.
Expr half_of(const Expr& wide);

}  // namespace tenon
