#pragma once

// Parsing and printing of numbers and weights.

#include "expr/expr.h"
#include "lang/lexer.h"
#include "support/tensor.h"

namespace tenon::lang {

/// Parses a number as a constant: an int64 if it is all digits, and otherwise a float64.
Expr parse_number(const std::string& digits, const Position& at);
/// Reads a non-negative integer that is small enough to be a size.
int64_t read_count(Lexer& lexer);

/// Reads a bracketed list of elements.
Tensor read_elements(Lexer& lexer, DType dtype, const Integers& shape);
/// The inverse of `read_elements`. It prints the fewest digits that read back exactly.
std::string print_elements(const Tensor& tensor);

}  // namespace tenon::lang
