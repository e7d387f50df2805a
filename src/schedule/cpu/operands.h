#pragma once

#include "schedule/cpu/staged_rows.h"

namespace tenon::cpu {

/// A contraction's factors, where and as its tiles read them.
class Operands {
 public:
  Operands(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction);
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;

  const Method& method() const { return method_; }
  /// The words in a column of the right factor.
  const Expr& steps() const { return steps_; }

  bool stages() const { return staged_.has_value(); }
  /// What one staged row typically takes, or 0.
  int64_t staged_bytes() const { return staged_ ? staged_->estimated_bytes() : 0; }
  /// Each row binds it, if rows are staged.
  const Expr& slot() const { return slot_; }
  void stage(const Substitution& row);

  /// Packs the right factor, and makes room to stage `rows`. All that follows needs it.
  void prepare(Tile& tile, int64_t rows);

  /// The size of the depth's outermost axis, if it can be cut into slices.
  std::optional<int64_t> sliceable_extent() const;
  void slice(const Expr& slices);
  Expr steps_of_a_slice() const { return product(extents_of(left_.depth)); }

  /// Calls `body` in loops with the steps of each run of a slice, and the number before them in it.
  /// `panels` are counted through the batch, and the slice starts at the step `first`.
  void for_each_run(const std::vector<Substitution>& rows, const Exprs& panels, const Expr& first,
                    const std::function<void(Steps, const Expr& done)>& body);

  /// Whether rows are staged in fixed point. Then `redo_in_floats` must follow the runs.
  bool rounds_rows() const { return method_.peak > 0; }
  /// If fixed point could not hold `row`, stores its sums for `panels` at `start` in `buffer`.
  void redo_in_floats(const Substitution& row, const Exprs& panels, int buffer, const Expr& start);

 private:
  /// A buffer with `element` for each panel, each point of `depth` and each column in the panel.
  int pack(const Exprs& depth, const Expr& element);

  ScheduleBuilder& builder_;
  loop::Builder& b_;

  const Contraction& axes_;
  Method method_;
  Expr slot_ = variable("slot", DType::Index);
  std::optional<StagedRows> staged_;
  /// The last axis of its depth counts steps.
  LeftRows left_;
  /// Of the right factor, at each point of that depth.
  Expr word_;
  Expr steps_;
  Tile* tile_ = nullptr;
  int right_ = -1;
  int scales_ = -1;
  int zero_points_ = -1;
  int padding_ = -1;
};

}  // namespace tenon::cpu
