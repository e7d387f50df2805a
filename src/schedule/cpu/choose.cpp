#include "schedule/cpu/left_rows.h"
#include "schedule/cpu/narrow_groups.h"
#include "schedule/cpu/templates.h"
#include "schedule/cpu/winograd.h"

namespace tenon::cpu {

std::string apply_template(ScheduleBuilder& builder) {
  const Kernel& kernel = builder.kernel;
  if (kernel.primitive) {
    if (!builder.only_decides) schedule_primitive(builder);
    return std::string(to_string(kernel.primitive->algorithm));
  }
  if (kernel.chain) {
    schedule_chain(builder, *kernel.chain);
    return "chain";
  }
  if (const auto plan = builder.numerics.winograd
                            ? plan_winograd(kernel, builder.target, builder.decider)
                            : std::nullopt) {
    builder.decide_interleave(plan->nest);
    if (!builder.only_decides) schedule_winograd(builder, *plan);
    return "winograd";
  }
  return schedule_stage(builder, kernel.stages[0]);
}

std::string schedule_stage(ScheduleBuilder& builder, const Stage& stage) {
  builder.interleave.reset();
  if (stage.row.defined()) {
    schedule_rows(builder, stage);
    return "rows";
  }
  const Nest& nest = stage.nests[0];
  const auto contraction = as_contraction(builder.kernel, stage);
  const auto copies_data = [&] {
    return !builder.is_constant(contraction->rhs.load().source()) ||
           !can_read_in_place(nest, contraction->lhs.view);
  };
  if (const auto joined =
          contraction ? across_narrow_groups(builder, nest, *contraction) : std::nullopt) {
    schedule_columns(builder, *joined);
    return "window";
  }
  // A microcontroller has no memory to spare for that.
  if (contraction && !(builder.target.emits_c() && copies_data())) {
    schedule_contraction(builder, nest, *contraction);
    return "contraction";
  }
  schedule_columns(builder, nest);
  return nest.is_reduction() ? "window" : "map";
}

}  // namespace tenon::cpu
