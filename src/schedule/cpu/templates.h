#pragma once

#include "expr/typical.h"
#include "expr/walk.h"
#include "kernel/classify.h"
#include "loop/builder.h"
#include "schedule/schedule.h"

namespace tenon::cpu {

/// What one task of a chain takes of a stage: a contraction's rows, counted through its batch but
/// all in one matrix; the rows of a stage of rows; or the points of all but a window's last two
/// axes.
struct Part {
  Expr first;
  Expr count;
  int64_t typical_count;
};

/// What a template writes a schedule with.
class Sketch {
 public:
  Sketch(const Kernel& kernel, const Target& target, const Liberties& liberties, Decider& decider);

  bool is_constant(int buffer) const;
  /// How many elements of `type` a vector holds. Narrower types count as 32 bits wide, since
  /// kernels mix them with floats.
  int width_for(DType type) const;

  /// Runs `body` for each point of `extents`: as the function's tasks or, within a chain's task, in
  /// loops.
  void tasks(const Exprs& extents, const std::function<void(const Exprs&)>& body);

  /// Asks for a buffer that holds `formula`.
  int pack(const Formula& formula);
  /// `expr`, with each constant that is strided along the last of `axes` packed in their order.
  Expr pack_strided_constants(const Expr& expr, const Exprs& axes);

  /// Stores a nest's writes for one point: `at` gives its axes and its reduction's result.
  void write(const Nest& nest, const Substitution& at);

  /// Decides how many vectors `write_run` takes at once, for a stage of this one nest.
  void decide_interleave(const Nest& nest);
  /// Stores them for `count` neighbours along its last axis. `at` gives the point of each.
  void write_run(const Nest& nest, const Expr& count,
                 const std::function<Substitution(const Expr&)>& at);

  Schedule finish(std::string name) &&;

  const Kernel& kernel;
  const Target& target;
  Liberties liberties;
  /// No decision is made within a task, since with `only_decides` there are none.
  Decider& decider;
  bool only_decides = false;
  loop::Builder b;
  /// Set while a stage of a chain is being written.
  std::optional<Part> part;
  /// Set if the decision was not the preferred one.
  std::optional<int> interleave;

 private:
  std::vector<Packing> packings_;
};

/// `at`, with `axes` bound to `values` too.
Substitution with(Substitution at, const Exprs& axes, const Exprs& values);

/// Chooses one of the next three, and gives its name.
std::string schedule_stage(Sketch& sketch, const Stage& stage);
/// Matrix products and convolutions.
void schedule_contraction(Sketch& sketch, const Nest& nest, const Contraction& contraction);
/// Maps, and reductions that are vectorised across their results: depthwise convolutions, pooling.
void schedule_columns(Sketch& sketch, const Nest& nest);
/// Reductions along contiguous rows, with the maps over the same rows: softmax, layer norm.
void schedule_rows(Sketch& sketch, Stage stage);
/// Enough independent sums to hide the latency of an addition.
constexpr int kRowSums = 4;
/// One result of such a reduction.
Expr reduce_row(Sketch& sketch, const Nest& nest, const Substitution& at, int sums = kRowSums);

/// Attention, and inverted residual blocks.
void schedule_chain(Sketch& sketch, const Chain& chain);
/// Scan, scatter, sort, suppression and appending.
void schedule_primitive(Sketch& sketch);

}  // namespace tenon::cpu
