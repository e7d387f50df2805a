#pragma once

// The CPU's templates. Each turns a kernel, or one stage of a chain, into loops.

#include "schedule/builder.h"

namespace tenon::cpu {

/// The range of a stage's work that one task of a chain computes. For a contraction it counts rows
/// of M through the whole batch, but lies in one matrix. For the rows template it counts rows, and
/// for the columns template the points of all but the last two axes.
struct Part {
  Expr first;
  Expr count;
  int64_t estimated_count;
};

class ScheduleBuilder : public ScheduleBuilderBase {
 public:
  using ScheduleBuilderBase::ScheduleBuilderBase;

  /// How many elements of `type` a vector holds. Narrower types count as 32 bits wide, since
  /// kernels mix them with floats.
  int width_for(DType type) const;
  /// What is known of the elements that `view` reads.
  Interval range_of(const Expr& view) const;

  /// Runs `body` for each point of `extents`: as tasks or, within a chain's task, in loops.
  void tasks(const Exprs& extents, const std::function<void(const Exprs&)>& body);

  /// Runs `fill`, which fills scratch memory, unless this thread's last task did so for `block`.
  void fill_once(const Expr& block, const loop::Builder::Emit& fill);

  /// Makes `expr` read each constant that is strided along the last of `axes` from a packed copy.
  Expr pack_strided_constants(const Expr& expr, const Exprs& axes);

  /// Decides how many vectors `write_contiguous` takes at once, for a stage with this one nest.
  void decide_interleave(const Nest& nest);
  /// Stores the nest's writes, in vectors, for `count` neighbours along its last axis. `at` binds
  /// the nest's variables for each.
  void write_contiguous(const Nest& nest, const Expr& count,
                        const std::function<Substitution(const Expr&)>& at);

  /// Set while a stage of a chain is being written.
  std::optional<Part> part;
  /// What `decide_interleave` chose, if that was not the preferred number.
  std::optional<int> interleave;
};

/// A long sum of floats is added up in blocks of this many terms (blocked summation). In one
/// running sum, the later terms would round away.
constexpr int64_t kSumBlockTerms = 1024;

/// Chooses a template for the builder's kernel, applies it, and returns its name.
std::string apply_template(ScheduleBuilder& builder);
/// Applies the contraction, columns or rows template to a stage, and returns its name.
std::string schedule_stage(ScheduleBuilder& builder, const Stage& stage);

/// Matrix products and convolutions.
void schedule_contraction(ScheduleBuilder& builder, const Stage& stage,
                          const Contraction& contraction);
/// Matrix products of block-quantised weights, whose stage has `rounds_lhs`.
void schedule_blocks(ScheduleBuilder& builder, const Stage& stage, const Contraction& contraction);
/// Maps, and reductions that are vectorised across their results: depthwise convolutions, pooling.
void schedule_columns(ScheduleBuilder& builder, const Nest& nest);
/// Maps that read along another axis than they write. Does nothing for any other nest.
bool try_transposing(ScheduleBuilder& builder, const Nest& nest);
/// Reductions down the columns of long rows. Does nothing for any other nest.
bool try_sweeping(ScheduleBuilder& builder, const Nest& nest);
/// Reductions along contiguous rows, with the maps over the same rows: softmax, layer norm.
void schedule_rows(ScheduleBuilder& builder, Stage stage);
/// Attention, and inverted residual blocks.
void schedule_chain(ScheduleBuilder& builder, const Chain& chain);
/// Scan, scatter, sort, suppression, updates in place, and by way of the next, attention.
void schedule_primitive(ScheduleBuilder& builder);
/// The sort, which has a file of its own.
void schedule_sort(ScheduleBuilder& builder);
/// Attention with a range of keys for each query.
void schedule_attention(ScheduleBuilder& builder);

/// Emits a vectorised reduction of `element(i)` for each `i` below `extent`, and returns it.
Expr reduce_range(ScheduleBuilder& builder, Reducer reducer, const Expr& extent,
                  const std::function<Expr(const Expr& i)>& element);

}  // namespace tenon::cpu
