#pragma once

#include <ostream>

#include "expr/expr.h"

namespace tenon {

/// Lets a failed comparison show its expressions.
inline std::ostream& operator<<(std::ostream& out, const Expr& expr) {
  return out << (expr.defined() ? to_string(expr) : "undefined");
}

}  // namespace tenon
