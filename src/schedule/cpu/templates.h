#pragma once

#include "schedule/builder.h"

namespace tenon::cpu {

/// What one task of a chain takes of a stage: a contraction's rows, counted through its batch but
/// all in one matrix; the rows of a stage of rows; or the points of all but a window's last two
/// axes.
struct Part {
  Expr first;
  Expr count;
  int64_t estimated_count;
};

class ScheduleBuilder : public ScheduleBuilderBase {
 public:
  ScheduleBuilder(const Kernel& kernel, const Target& target, const Numerics& numerics,
                  Decider& decider);

  /// How many elements of `type` a vector holds. Narrower types count as 32 bits wide, since
  /// kernels mix them with floats.
  int width_for(DType type) const;

  /// Runs `body` for each point of `extents`: as the function's tasks or, within a chain's task, in
  /// loops.
  void tasks(const Exprs& extents, const std::function<void(const Exprs&)>& body);

  /// `expr`, with each constant that is strided along the last of `axes` packed in their order.
  Expr pack_strided_constants(const Expr& expr, const Exprs& axes);

  /// Decides how many vectors `write_run` takes at once, for a stage of this one nest.
  void decide_interleave(const Nest& nest);
  /// Stores them for `count` neighbours along its last axis. `at` gives the point of each.
  void write_run(const Nest& nest, const Expr& count,
                 const std::function<Substitution(const Expr&)>& at);

  Numerics numerics;
  /// Set while a stage of a chain is being written.
  std::optional<Part> part;
  /// Set if the decision was not the preferred one.
  std::optional<int> interleave;
};

/// A long sum of floats goes by blocks of so many terms, or its later terms would round away.
constexpr int64_t kTermsOfABlock = 1024;

/// Chooses one, and gives its name.
std::string apply_template(ScheduleBuilder& builder);
/// Chooses one of the next three, and gives its name.
std::string schedule_stage(ScheduleBuilder& builder, const Stage& stage);
/// Matrix products and convolutions.
void schedule_contraction(ScheduleBuilder& builder, const Nest& nest,
                          const Contraction& contraction);
/// Maps, and reductions that are vectorised across their results: depthwise convolutions, pooling.
void schedule_columns(ScheduleBuilder& builder, const Nest& nest);
/// Reductions along contiguous rows, with the maps over the same rows: softmax, layer norm.
void schedule_rows(ScheduleBuilder& builder, Stage stage);
/// Enough independent sums to hide the latency of an addition.
constexpr int kRowSums = 4;
/// One result of such a reduction.
Expr reduce_row(ScheduleBuilder& builder, const Nest& nest, const Substitution& at,
                int sums = kRowSums);
/// The same, of `element` at each place below `extent`.
Expr reduce_run(ScheduleBuilder& builder, Reducer reducer, const Expr& extent,
                const std::function<Expr(const Expr& place)>& element);

/// Attention, and inverted residual blocks.
void schedule_chain(ScheduleBuilder& builder, const Chain& chain);
/// Scan, scatter, sort, suppression and appending.
void schedule_primitive(ScheduleBuilder& builder);

}  // namespace tenon::cpu
