#pragma once

#include "schedule/cpu/templates.h"

namespace tenon::cpu {

/// Where the rows of a contraction's `lhs[M, K]` lie in memory. K is cut into k segments. Within
/// one, the elements are evenly spaced, and either all or none are padding. A matrix has one
/// segment. A channels-last convolution with padding has one for each tap.
struct LhsRows {
  int buffer;
  /// The position of a segment's first element, in terms of the nest's axes and `segment_axes`.
  Expr position;
  /// Where this is false, the segment is all `fill`.
  Expr inside;
  Expr fill;
  /// The distance between a segment's elements.
  Expr stride;
  /// The axes of K. The last runs along a segment, and may join several of the nest's axes.
  Exprs k_axes;
  /// The nest's reduction axes in terms of `k_axes`.
  Substitution nest_axes = {};

  /// The axes that count the segments.
  Exprs segment_axes() const { return {k_axes.begin(), k_axes.end() - 1}; }
  const Expr& segment_length() const { return k_axes.back().extent(); }
  /// Replaces as many of `k_axes` as there are `values`, from `first` on, with `axes`. The values
  /// give the old axes in terms of the new.
  void reindex(size_t first, const Exprs& values, const Exprs& axes);
};

bool can_read_in_place(const Nest& nest, const Expr& lhs);

/// Finds the longest segments in which `lhs` can be read in place, or else has another kernel copy
/// it. No segment runs along any of `group_axes`, which must leave out at least one reduction axis.
LhsRows find_lhs_rows(ScheduleBuilder& builder, const Nest& nest, const Expr& lhs,
                      const Exprs& group_axes = {});

/// The share of a dilated convolution's taps that whole register tiles can skip, since they lie in
/// padding. It is 0 where skipping would gain little or could change the result.
double skippable_share(const Kernel& kernel, const Nest& nest, const Contraction& contraction);

/// Joins the segments that continue one another in memory, without changing the order of K.
LhsRows with_longest_segments(LhsRows rows);

}  // namespace tenon::cpu
