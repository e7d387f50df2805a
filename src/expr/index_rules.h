#pragma once

#include "expr/expr.h"

namespace tenon::detail {

/// The simplest form of a binary operation on indices.
///
/// The rules assume that a symbolic divisor is not zero, as is so wherever a tensor has elements.
Expr simplify_index(Kind kind, const Expr& a, const Expr& b);

}  // namespace tenon::detail
