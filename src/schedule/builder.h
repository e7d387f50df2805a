#pragma once

#include "expr/estimate.h"
#include "expr/walk.h"
#include "kernel/classify.h"
#include "loop/builder.h"
#include "schedule/schedule.h"

namespace tenon {

/// The state in which a template writes one kernel's schedule. The CPU and the GPU each extend it.
class ScheduleBuilderBase {
 public:
  ScheduleBuilderBase(const Kernel& kernel, const Target& target, const Numerics& numerics,
                      Decider& decider);

  bool is_constant(int buffer) const;
  /// Adds a read-only buffer that holds `formula`, and returns its number. See `Packing`.
  int pack(const Formula& formula, Parameters preferences = {});
  /// Stores a nest's writes for one point: `at` gives its axes and its reduction's result.
  void write(const Nest& nest, const Substitution& at);

  Schedule finish(std::string name) &&;

  const Kernel& kernel;
  const Target& target;
  Numerics numerics;
  Decider& decider;
  /// Whether only the decisions are wanted, as by the tuner. Tasks are then not written, so a
  /// template must make no decision within one.
  bool only_decides = false;
  loop::Builder b;

 private:
  std::vector<Packing> packings_;
};

/// Returns `at`, with `axes` bound to `values` too.
Substitution with(Substitution at, const Exprs& axes, const Exprs& values);

}  // namespace tenon
