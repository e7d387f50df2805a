#pragma once

// The walk over a contraction's matrices and rows, which register tiles and matrix units share.

#include "schedule/cpu/templates.h"

namespace tenon::cpu {

/// The matrix that a task works on.
struct Task {
  /// Binds the axes of the batch.
  Substitution at;
  /// The matrix's number in the batch.
  Expr matrix;
  /// Where a chain's part starts in the matrix. All other row numbers count from here.
  Expr first_row = 0;
};

class ContractionTasks {
 public:
  ContractionTasks(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction)
      : builder_(builder), nest_(nest), contraction_(contraction) {}

  /// The rows of one matrix, or of a chain's part of it.
  Expr m() const;

  /// Calls `body` for each point of `extents` in each matrix. A chain's part lies in one matrix.
  void for_each(const Exprs& extents, const std::function<void(const Task&, const Exprs&)>& body);

  /// Runs `fill`, unless this thread's last task had the same block of rows. `column_task` counts
  /// the tasks that share the block.
  void once_for_block(const Task& task, const Expr& block, const Expr& column_task,
                      const loop::Builder::Emit& fill);

  /// Binds the axes for `count` rows from `first`. Only the first row divides, since that is slow.
  std::vector<Substitution> locate_rows(const Task& task, const Expr& first, int count);

  /// Binds all that the epilogue needs for one result.
  Substitution result_at(const Substitution& row, const Expr& column, const Expr& total) const;
  /// Applies the epilogue to `count` totals of a row, which lie from `start` in `buffer`.
  void write_row(const Task& task, const Expr& row, const Expr& first_column, const Expr& count,
                 int buffer, const Expr& start);

 private:
  ScheduleBuilder& builder_;
  loop::Builder& b_ = builder_.b;
  const Nest& nest_;
  const Contraction& contraction_;
};

}  // namespace tenon::cpu
