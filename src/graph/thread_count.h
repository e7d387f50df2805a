#pragma once

#include "expr/expr.h"
#include "runtime/thread_pool.h"

namespace tenon {

/// How many threads a run may use. Every graph and kernel may use it, to decide how work is cut up,
/// but never a result.
inline const Expr& thread_count() {
  static const Expr count = variable("threads", DType::Index, {1, runtime::kMostThreads});
  return count;
}

}  // namespace tenon
