#pragma once

// Elements as the words of 32 bits that they take in memory, with the first element lowest.

#include "expr/expr.h"

namespace tenon::loop {

/// Whether elements of this type fill their bytes, so that words can stand for them.
bool fits_words(DType type);

/// The elements have one type, and fill whole words.
Exprs to_words(const Exprs& elements);
Exprs from_words(DType type, const Exprs& words);

/// If `word` holds two float32 that are rounded to 16 bits, those two casts. Else nothing.
Exprs casts_in(const Expr& word);

}  // namespace tenon::loop
