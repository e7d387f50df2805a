#pragma once

// What the CPU's and the GPU's templates for attention share.

#include <limits>

#include "expr/arithmetic.h"

namespace tenon {

inline Expr minus_infinity() {
  return real(DType::Float32, -std::numeric_limits<double>::infinity());
}

/// The larger of two scores, as one instruction. A NaN may be lost, but shows in its own weight.
inline Expr larger(const Expr& score, const Expr& largest) {
  return select(largest < score, score, largest);
}

/// What is subtracted from the scores: the largest, or 0 while all have been hidden.
inline Expr shift_for(const Expr& largest) {
  return select(equal(largest, minus_infinity()), 0, largest);
}

}  // namespace tenon
