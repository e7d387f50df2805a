#pragma once

#include "expr/expr.h"

namespace tenon {

/// A positive estimate of a size that may be symbolic, for cost models. It takes each symbol to
/// be 96. Only speed may depend on it, and never a result.
int64_t estimate_size(const Expr& size);

}  // namespace tenon
