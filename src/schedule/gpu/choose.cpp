#include "schedule/gpu/templates.h"
#include "support/ranges.h"

namespace tenon::gpu {

std::string apply_template(Sketch& sketch) {
  const Kernel& kernel = sketch.kernel;
  if (kernel.primitive) {
    schedule_primitive(sketch);
    return std::string(to_string(kernel.primitive->algorithm));
  }
  if (kernel.chain) {
    schedule_chain(sketch, *kernel.chain);
    return "chain";
  }
  const Stage& stage = kernel.stages[0];
  if (stage.row.defined()) {
    schedule_rows(sketch, stage);
    return "rows";
  }
  const Nest& nest = stage.nests[0];
  const auto contraction = as_contraction(kernel, stage);
  if (contraction && nest.term.is(Kind::Mul))
    return schedule_contraction(sketch, nest, *contraction);
  if (nest.reduce_axes.empty()) return schedule_elements(sketch, nest);
  constexpr int64_t kShortestPart = 128;
  const int64_t groups =
      ceil_div(typical(product(extents_of(nest.axes))), sketch.target.gpu.group_threads);
  return schedule_elements(sketch,
                           split_reduction(sketch, nest, groups, kShortestPart).value_or(nest));
}

}  // namespace tenon::gpu
