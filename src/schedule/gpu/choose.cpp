#include "schedule/gpu/templates.h"
#include "support/ranges.h"

namespace tenon::gpu {

std::string apply_template(ScheduleBuilder& builder) {
  const Kernel& kernel = builder.kernel;
  if (kernel.primitive) {
    schedule_primitive(builder);
    return std::string(to_string(kernel.primitive->algorithm));
  }
  const Stage& stage = kernel.stages[0];
  if (stage.row.defined()) {
    schedule_rows(builder, stage);
    return "rows";
  }
  const Nest& nest = stage.nests[0];
  const auto contraction = as_contraction(kernel, stage);
  if (contraction && contraction->multiplication == Multiplication::Arithmetic)
    return schedule_contraction(builder, nest, *contraction);
  if (nest.reduce_axes.empty()) return schedule_elements(builder, nest);
  constexpr int64_t kShortestPart = 128;
  const int64_t groups =
      ceil_div(estimate_size(product(extents_of(nest.axes))), builder.target.device->group_threads);
  return schedule_elements(builder,
                           split_reduction(builder, nest, groups, kShortestPart).value_or(nest));
}

}  // namespace tenon::gpu
