#pragma once

// The GPU's templates. A group is a work group, which CUDA calls a block of threads.

#include <map>

#include "schedule/builder.h"

namespace tenon::gpu {

/// Neighbouring threads of a group that share some work. The size need not be the hardware's.
struct Subgroup {
  Expr lane;
  int size;
  /// False for subgroups that lie beyond the end of the work.
  Expr has_work = boolean(true);
};

/// Neighbouring points along one axis, which a thread takes together so as to use wide accesses.
using Run = std::vector<Substitution>;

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

  /// Adds private totals, which start as the reducer's identity.
  int add_totals(Reducer reducer, DType type, int64_t count = 1);
  /// Reduces the values of a subgroup's threads. The result is valid in the first of them.
  Expr join_totals(const Subgroup& subgroup, Reducer reducer, const Expr& value);

  /// Stores a nest's writes for all of a run, if `condition` holds. Its loads happen in any case.
  void write_run(const Nest& nest, const Run& run, const Expr& condition = boolean(true));

  /// `groups` sets these two: the thread's number in its group, and the group's size.
  Expr thread;
  int threads = 0;

 private:
  Expr join_by_shuffles(int count, Reducer reducer, Expr value);
  Expr join_in_shared_memory(const Subgroup& subgroup, int stride, Reducer reducer,
                             const Expr& value);

  /// For each type, shared memory with an element for each thread.
  std::map<DType, int> exchanges_;
};

/// The coordinates of a row-major position that is within `extents`.
Exprs locate(loop::Builder& b, const Expr& position, const Exprs& extents);

/// The largest power of two, up to `most`, that is known to divide `size`.
int64_t alignment_of(const Expr& size, int64_t most);

/// How many points along the last of `axes` a thread should take, which divides their number.
int64_t run_length(const Nest& nest, const Exprs& axes);
/// The extents of `axes`, with the last one counted in runs.
Exprs extents_in_runs(const Exprs& axes, int64_t length);
/// Adds to `at` the points of the run that `point` is, within those extents.
Run run_at(const Substitution& at, const Exprs& axes, const Exprs& point, int64_t length);

/// Reads with one wide access each set of the values' loads that are neighbours and aligned.
/// Returns the values, in terms of the words that were read.
Exprs load_together(loop::Builder& b, const Exprs& values);

/// Starts to copy `elements`, which fill a chunk, to a position in shared words. That is an
/// asynchronous copy if it can be. Otherwise this only loads them, and the result stores them.
loop::Builder::Emit start_copy(ScheduleBuilder& builder, int buffer, const Expr& position,
                               const Exprs& elements);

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
/// A thread for each result: maps and windows.
std::string schedule_elements(ScheduleBuilder& builder, const Nest& nest);
/// A subgroup for each row: softmax, layer norm, a matrix times a vector.
void schedule_rows(ScheduleBuilder& builder, const Stage& stage);
void schedule_attention(ScheduleBuilder& builder);
void schedule_primitive(ScheduleBuilder& builder);

/// Places the barriers, and refuses a function that races or that asks too much of the GPU.
void synchronize(loop::Function& function, const Device& gpu);

}  // namespace tenon::gpu
