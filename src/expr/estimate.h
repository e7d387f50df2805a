#pragma once

#include "expr/expr.h"

namespace tenon {

/// The size that cost models expect of a symbol, unless it was made with another.
constexpr int64_t kTypicalSize = 96;

/// A `size_symbol` whose value is expected to be about `typical`.
Expr size_symbol(std::string name, int64_t typical);
int64_t typical_value(const Expr& variable);

/// A positive estimate of a size that may be symbolic, for cost models. It takes each symbol at its
/// typical value. Only speed may depend on it, and never a result.
int64_t estimate_size(const Expr& size);

}  // namespace tenon
