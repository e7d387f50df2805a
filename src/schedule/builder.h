#pragma once

#include "expr/estimate.h"
#include "expr/walk.h"
#include "kernel/classify.h"
#include "loop/builder.h"
#include "schedule/schedule.h"

namespace tenon {

/// What any template writes a schedule with.
class ScheduleBuilderBase {
 public:
  /// `local_space` says where a buffer with the role `Local` lies.
  ScheduleBuilderBase(const Kernel& kernel, const Target& target, Decider& decider,
                      loop::Buffer::Space (*local_space)(const KernelBuffer&));

  bool is_constant(int buffer) const;
  /// Asks for a buffer that holds `formula`.
  int pack(const Formula& formula, Parameters preferences = {});
  /// Stores a nest's writes for one point: `at` gives its axes and its reduction's result.
  void write(const Nest& nest, const Substitution& at);

  Schedule finish(std::string name) &&;

  const Kernel& kernel;
  const Target& target;
  /// No decision is made within a task, since with `only_decides` there are none.
  Decider& decider;
  bool only_decides = false;
  loop::Builder b;

 private:
  std::vector<Packing> packings_;
};

/// `at`, with `axes` bound to `values` too.
Substitution with(Substitution at, const Exprs& axes, const Exprs& values);

/// What a primitive's `combine` gives for these operands.
inline Expr combined(const Primitive& primitive, const Exprs& operands) {
  return substitute(primitive.combine, primitive.operands, operands);
}

}  // namespace tenon
