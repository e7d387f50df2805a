#pragma once

// Numbers and weights as text.

#include "expr/expr.h"
#include "lang/lexer.h"
#include "support/tensor.h"

namespace tenon::lang {

/// A number's spelling as a constant of int64, or of float64 unless it is all digits.
Expr number_spelt(const std::string& spelling, const Position& at);
/// A `Number` token that counts something.
int64_t read_count(Lexer& lexer);

/// Reads a bracketed list of elements.
Tensor read_elements(Lexer& lexer, DType dtype, const Integers& shape);
/// The reverse, with the fewest digits that give each element back.
std::string print_elements(const Tensor& tensor);

}  // namespace tenon::lang
