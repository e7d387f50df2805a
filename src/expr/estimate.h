#pragma once

#include "expr/expr.h"

namespace tenon {

/// A positive size to plan with, where the real one may be symbolic. Only speed may depend on it.
int64_t estimate_size(const Expr& size);

}  // namespace tenon
