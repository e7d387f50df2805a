#pragma once

// Casts to and from the narrow types: the floats of under 32 bits, and the integers of under 8.
//
// Such a cast stays one `Kind::Cast` node until code generation. A target that has an instruction
// for it uses that; any other, and the interpreter, expands it into arithmetic on the number's
// bits. A node never casts from one narrow type to another.

#include "expr/expr.h"

namespace tenon {

/// How a number is rounded to a power of two, for `Float8E8M0`. Ties go up.
enum class PowerRounding : uint8_t { Nearest, Up, Down };

struct Narrowing {
  /// Whether what is out of an 8-bit float's range becomes the nearest finite value, and not
  /// infinity or NaN. The smaller floats always saturate, and the larger never do.
  bool saturate = false;
  PowerRounding rounding = PowerRounding::Nearest;
  /// Whether a subnormal bfloat16 may become zero, as it does in x86's instruction.
  bool may_flush = false;
};

/// The unsigned type that holds a narrow type's bits.
inline DType raw_type(DType type) { return byte_size(type) == 1 ? DType::UInt8 : DType::UInt16; }

/// Whether `type` is float16 or bfloat16.
inline bool is_16_bit_float(DType type) {
  return type == DType::Float16 || type == DType::BFloat16;
}

/// The type to compute in, which holds each value of `type` exactly. A type that is not narrow is
/// its own wide type.
DType wide_type(DType type);

/// Casts to a narrow type. Floats round once, to the nearest, with ties to even. Integers wrap.
Expr narrow(DType type, const Expr& x, const Narrowing& how);

/// Rounds a float32 to 16 bits because the user asked for that precision, and not the model. The
/// cast may therefore flush subnormal numbers.
inline Expr lower_precision(DType type, const Expr& x) {
  return narrow(type, x, {.may_flush = true});
}

/// Casts from a narrow type to one that is not narrow.
Expr widen(DType type, const Expr& x);

/// Whether `expr` is a cast to or from a narrow type.
bool is_narrow_cast(const Expr& expr);
/// Whether `expr` is a cast between float32 and float16, for which many targets have instructions.
bool is_float16_cast(const Expr& expr);
/// The options of a cast to a narrow type.
Narrowing narrowing_of(const Expr& cast);

/// A narrow cast as integer arithmetic. Subnormal numbers survive it even where the processor
/// flushes floats to zero.
Expr expand_narrow_cast(const Expr& cast);

}  // namespace tenon
