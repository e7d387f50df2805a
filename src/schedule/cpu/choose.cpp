#include "schedule/cpu/left_rows.h"
#include "schedule/cpu/narrow_groups.h"
#include "schedule/cpu/templates.h"
#include "schedule/cpu/winograd.h"

namespace tenon::cpu {

std::string apply_template(Sketch& sketch) {
  const Kernel& kernel = sketch.kernel;
  if (kernel.primitive) {
    if (!sketch.only_decides) schedule_primitive(sketch);
    return std::string(to_string(kernel.primitive->algorithm));
  }
  if (kernel.chain) {
    schedule_chain(sketch, *kernel.chain);
    return "chain";
  }
  if (const auto plan = sketch.liberties.winograd
                            ? plan_winograd(kernel, sketch.target, sketch.decider)
                            : std::nullopt) {
    sketch.decide_interleave(plan->nest);
    if (!sketch.only_decides) schedule_winograd(sketch, *plan);
    return "winograd";
  }
  return schedule_stage(sketch, kernel.stages[0]);
}

std::string schedule_stage(Sketch& sketch, const Stage& stage) {
  sketch.interleave.reset();
  if (stage.row.defined()) {
    schedule_rows(sketch, stage);
    return "rows";
  }
  const Nest& nest = stage.nests[0];
  const auto contraction = as_contraction(sketch.kernel, stage);
  const auto copies_data = [&] {
    return !sketch.is_constant(load_of(contraction->right).source()) ||
           !can_read_in_place(nest, view_of(contraction->left));
  };
  if (const auto joined =
          contraction ? across_narrow_groups(sketch, nest, *contraction) : std::nullopt) {
    schedule_columns(sketch, *joined);
    return "window";
  }
  // A microcontroller has no memory to spare for that.
  if (contraction && !(sketch.target.is_portable() && copies_data())) {
    schedule_contraction(sketch, nest, *contraction);
    return "contraction";
  }
  schedule_columns(sketch, nest);
  return nest.is_reduction() ? "window" : "map";
}

}  // namespace tenon::cpu
