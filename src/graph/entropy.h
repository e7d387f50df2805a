#pragma once

#include "expr/expr.h"

namespace tenon {

/// A uint64 that the operating system draws anew for each run. It is the key of random numbers that
/// have no seed, as `run_number` is of those that have one. Every graph may use it.
inline const Expr& run_entropy() {
  static const Expr entropy = variable("entropy", DType::UInt64);
  return entropy;
}

}  // namespace tenon
