#pragma once

#include <string_view>

#include "expr/expr.h"

namespace tenon {

/// On booleans, `Min` is "all" and `Max` is "any".
enum class Reducer : uint8_t { Sum, Product, Min, Max };

std::string_view to_string(Reducer reducer);
/// The result of reducing nothing.
Expr identity(Reducer reducer, DType type);
/// The binary operation that the reducer repeats.
Kind operation_of(Reducer reducer);
/// Adds `term` to a running result.
Expr accumulate(Reducer reducer, const Expr& result, const Expr& term);

}  // namespace tenon
