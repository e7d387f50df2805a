#include "schedule/cpu/templates.h"

namespace tenon {

Schedule schedule_for_cpu(const Kernel& kernel, const Target& target) {
  cpu::Sketch sketch(kernel, target);
  if (kernel.primitive) {
    schedule_primitive(sketch);
    return std::move(sketch).finish(std::string(to_string(kernel.primitive->algorithm)));
  }
  if (kernel.row.defined()) {
    schedule_rows(sketch);
    return std::move(sketch).finish("rows");
  }
  const Nest& nest = kernel.nests[0];
  if (const auto contraction =
          as_contraction(nest, [&](int buffer) { return sketch.is_constant(buffer); })) {
    schedule_contraction(sketch, *contraction);
    return std::move(sketch).finish("contraction");
  }
  schedule_columns(sketch);
  return std::move(sketch).finish(nest.is_reduction() ? "window" : "map");
}

}  // namespace tenon
