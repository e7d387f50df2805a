#pragma once

#include "schedule/cpu/method.h"

namespace tenon::cpu {

/// Rows of a left factor, converted and padded in scratch memory, each in a slot.
class StagedRows {
 public:
  /// `slot` is a variable that each row binds.
  StagedRows(ScheduleBuilder& builder, const Method& method, Expr slot);

  /// What one slot takes.
  int64_t estimated_bytes() const { return estimate_size(row_size_) * byte_size(type_); }
  /// Their runs are whole words, and may end in zeros beyond the depth. They lack their buffer.
  LeftRows rows() const;
  /// Gives that buffer.
  int reserve(int64_t slots);

  /// Fills the slot that `row` binds.
  void fill(const Substitution& row);
  /// If rows are in fixed point, a run's sum of products as it would be for the row itself, and for
  /// codes less `zero`.
  Expr unstaged(const Substitution& row, const Expr& run, Expr sum, const Expr& zero) const;
  /// Whether the row is in fixed point, which cannot hold it: an element is not finite, or is far
  /// above the rest.
  Expr has_outlier(const Substitution& row) const;

 private:
  void fill_run(const Substitution& at, const Expr& run);
  void copy(const Expr& start, const Method::Elements& element);
  void copy_in_fixed_point(const Expr& start, const Expr& slot, const Expr& run,
                           const Method::Elements& element);
  Expr is_outlier(const Expr& largest, const Method::Elements& element);

  ScheduleBuilder& builder_;
  loop::Builder& b_;
  const Method& method_;
  const LeftRows& source_;
  DType type_;
  /// Of the source.
  Expr runs_;
  /// The staged runs, and the elements in each.
  Exprs extents_;
  Expr row_size_;
  Expr slot_;
  int buffer_ = -1;
  // For each slot and run: the sum of its staged elements, and what 1 stands for.
  int sums_ = -1;
  int units_ = -1;
  /// For each slot.
  int outliers_ = -1;
};

}  // namespace tenon::cpu
