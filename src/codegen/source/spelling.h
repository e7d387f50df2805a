#pragma once

// Types, constants and operations in C99. `expr/scalar.h` says what they must compute.

#include <string>
#include <vector>

#include "expr/expr.h"

namespace tenon::source {

/// A narrow type is held as its bits.
std::string_view type_name(DType type);
/// An index takes 32 bits if its bounds allow.
std::string_view type_of(const Expr& expr);

// These three need no brackets around them.
std::string spell_number(DType type, double value);
std::string spell_number(DType type, int64_t value);
std::string spell_constant(const Expr& constant);
std::string spell_string(std::string_view words);

/// Of an operation that is not a leaf, a load or a guard, as the initialiser of a variable of its
/// type. The operands are names or constants.
std::string spell_operation(const Expr& expr, const std::vector<std::string>& operands);

/// What those spellings need at the start of a file.
std::string_view prelude();

}  // namespace tenon::source
