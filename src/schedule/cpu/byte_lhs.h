#pragma once

#include "kernel/block_product.h"
#include "schedule/cpu/templates.h"

namespace tenon::cpu {

/// Rows of a block product's lhs in scratch memory, rounded to int8. Each group has the scale at
/// which its largest magnitude is 127. A NaN or an infinity makes its group's scale one too.
class ByteLhs {
 public:
  /// Each group also gets the sum of its codes times `gain`.
  ByteLhs(ScheduleBuilder& builder, const BlockProduct& product, int64_t rows, int64_t gain);

  /// Fills row `slot`. `element` is in terms of the product's axes.
  void fill(const Expr& slot, const Expr& element);

  /// Views that start at one row.
  struct Rows {
    int words;
    int scales;
    int sums;
  };

  Rows from(const Expr& slot) const;
  /// The four codes of one k step.
  Expr word(const Rows& rows, int row, const Expr& group, int step) const;
  Expr scale(const Rows& rows, int row, const Expr& group) const;
  /// An int32.
  Expr sum(const Rows& rows, int row, const Expr& group) const;

 private:
  /// Stores each group's `reducer` over `term(element, group, within)`, a vector of groups at a
  /// time.
  void reduce_groups(Reducer reducer,
                     const std::function<Expr(const Exprs& point, const Expr& within)>& term,
                     const std::function<void(const Expr& group, const Expr& result)>& store);

  loop::Builder& b_;
  const BlockProduct& product_;
  int64_t gain_;
  int lanes_;
  int64_t length_;
  int64_t groups_;
  /// The groups, rounded up to whole vectors.
  int64_t stride_;
  int codes_;
  int scales_;
  int sums_;
  /// For the row being filled: each group's reciprocal scale, and a vector of partial results.
  int gains_;
  int partial_;
};

}  // namespace tenon::cpu
