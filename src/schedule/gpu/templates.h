#pragma once

// The GPU's templates. A group is a work group, which CUDA calls a block of threads.

#include "schedule/builder.h"

namespace tenon::gpu {

/// Neighbouring threads of a group that share some work. The size need not be the hardware's.
struct Subgroup {
  Expr lane;
  int size;
  /// False for subgroups that lie beyond the end of the work.
  Expr has_work = boolean(true);
};

class ScheduleBuilder : public ScheduleBuilderBase {
 public:
  using ScheduleBuilderBase::ScheduleBuilderBase;

  /// Decides a group's number of threads, preferring a power of two near `wanted`.
  int decide_threads(int64_t wanted);
  /// Runs `body` in a group of `count` threads for each point of `extents`.
  void groups(const Exprs& extents, int count, const std::function<void(const Exprs&)>& body);
  /// Distributes the points of `extents` over the threads of a group or subgroup. Neighbouring
  /// threads get neighbouring points, so that their accesses coalesce.
  void distribute(const Exprs& extents, const std::function<void(const Exprs&)>& body);
  void distribute(const Subgroup& subgroup, const Exprs& extents,
                  const std::function<void(const Exprs&)>& body);
  /// Launches a thread for each point of `extents`.
  void thread_per_point(const Exprs& extents, const std::function<void(const Exprs&)>& body);

  /// Adds a private total, which starts as the reducer's identity.
  int add_total(const Nest& nest);
  void accumulate_into(int total, const Nest& nest, const Substitution& at);

  /// `groups` sets these two: the thread's number in its group, and the group's size.
  Expr thread;
  int threads = 0;
};

/// The coordinates of a row-major position that is within `extents`.
Exprs locate(loop::Builder& b, const Expr& position, const Exprs& extents);

/// Makes a stage use the buffer `to` in place of `from`, with each position moved by `offset`.
void relocate(Stage& stage, int from, int to, const Expr& offset);

/// Chooses a template for the builder's kernel, applies it, and returns its name.
std::string apply_template(ScheduleBuilder& builder);

/// Split-K. If the decider takes more than one part, has another kernel reduce the parts of `nest`,
/// and returns the nest that joins them. `groups` is the number of groups without a split. The
/// preferred number of parts fills the GPU, but leaves none with fewer than `shortest` terms.
std::optional<Nest> split_reduction(ScheduleBuilder& builder, const Nest& nest, int64_t groups,
                                    int64_t shortest);

/// Matrix products and convolutions. Returns a template's name, which may be another's.
std::string schedule_contraction(ScheduleBuilder& builder, const Nest& nest,
                                 const Contraction& contraction);
/// A thread for each result: maps, windows, and products with a row or two.
std::string schedule_elements(ScheduleBuilder& builder, const Nest& nest);
/// A subgroup for each row: softmax, layer norm, a matrix times a vector.
void schedule_rows(ScheduleBuilder& builder, const Stage& stage);
/// Emits the rows template within a group. Each subgroup of `lanes` threads takes one row from
/// `first` on, unless that reaches `end`.
void emit_rows(ScheduleBuilder& builder, Stage stage, int lanes, const Expr& first,
               const Expr& end);
/// Attention.
void schedule_chain(ScheduleBuilder& builder, const Chain& chain);
void schedule_primitive(ScheduleBuilder& builder);

/// Places the barriers, and refuses a function that races or that asks too much of the GPU.
void synchronize(loop::Function& function, const Device& gpu);

}  // namespace tenon::gpu
