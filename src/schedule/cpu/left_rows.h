#pragma once

#include "schedule/cpu/templates.h"

namespace tenon::cpu {

/// A contraction's left factor as rows. Along the last of `depth`, it is linear and its padding
/// does not change.
struct LeftRows {
  int buffer;
  /// Where the last of `depth` is 0.
  Expr position;
  /// Where this is false, the row is all `fill`.
  Expr inside;
  Expr fill;
  Expr stride;
  /// The axes of the reduction, respelt for long runs.
  Exprs depth;
  /// The nest's own, in terms of those.
  Substitution spelling = {};

  Exprs outer() const { return {depth.begin(), depth.end() - 1}; }
  const Expr& length() const { return depth.back().extent(); }
  /// Replaces axes of `depth`, from `first`, with `axes`, whose `values` they were.
  void respell(size_t first, const Exprs& values, const Exprs& axes);
};

bool can_read_in_place(const Nest& nest, const Expr& left);

/// Reads `left` in place if it can, and else asks for it to be packed. No run goes along any of
/// `breaks`, which leave out at least one axis of the reduction.
LeftRows find_left_rows(ScheduleBuilder& builder, const Nest& nest, const Expr& left,
                        const Exprs& breaks = {});

}  // namespace tenon::cpu
