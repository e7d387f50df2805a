#pragma once

#include "expr/expr.h"

namespace tenon {

/// What a processor may do to each lane of a whole vector. A target lists those that it has,
/// and only templates use them. Each takes two words, mostly of 32 bits, and a
/// total, and gives a new total.
enum class Instruction : uint8_t {
  /// Adds two products of int16. A second word of 16 bits holds two int8.
  DotPairs,
  /// Adds four products of uint8 and int8.
  DotQuads,
  /// The same, if no int8 is further than `kLargestSmallFactor` from zero.
  DotSmallQuads,
  /// Adds four products of int8.
  DotSignedQuads,
  /// Adds one product of int16. It also takes lanes that fill several vectors.
  MultiplyWidening,
  /// Adds two products of bfloat16 to a float32.
  DotBfloatPairs,
  /// Adds the number of bits in which the words differ.
  CountBits,
  /// In lanes of bytes: the second, which is below 16, picks what to add from the first's 16 bytes
  /// around it.
  AddLookedUp,
};

/// Two products of it with 255 fit an int16.
constexpr int64_t kLargestSmallFactor = 64;

inline Expr apply(Instruction instruction, DType type, Exprs operands) {
  return detail::intern(Kind::Instruction, type, std::move(operands),
                        static_cast<int64_t>(instruction));
}

inline Instruction instruction_of(const Expr& expr) {
  return static_cast<Instruction>(expr.node()->payload);
}

std::string_view to_string(Instruction instruction);

}  // namespace tenon
