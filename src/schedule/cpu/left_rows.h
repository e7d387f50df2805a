#pragma once

#include "schedule/cpu/templates.h"

namespace tenon::cpu {

/// A contraction's left factor as rows. Along the last of `depth`, it is linear and its padding
/// does not change.
struct LeftRows {
  int buffer;
  /// Where the last of `depth` is 0.
  Expr position;
  /// Where this is false, the row is zeros.
  Expr inside;
  Expr stride;
  /// The axes of the reduction, respelt for long runs.
  Exprs depth;
  /// The right factor, in terms of `depth`.
  Expr right;

  /// Replaces `count` axes of `depth`, from `first`, with `axes`, whose `values` they were.
  void respell(size_t first, const Exprs& values, const Exprs& axes);
};

/// Reads the factor in place if it can, and else asks for it to be packed.
LeftRows find_left_rows(Sketch& sketch, const Nest& nest, const Contraction& contraction);

}  // namespace tenon::cpu
