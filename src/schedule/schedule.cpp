#include "kernel/denormals.h"
#include "schedule/cpu/templates.h"
#include "schedule/gpu/templates.h"

namespace tenon {
namespace {

/// Calls `use` with a fresh sketch of the target's kind.
template <typename Use>
auto with_sketch(const Kernel& kernel, const Target& target, const Liberties& liberties,
                 Decider& decider, const Use& use) {
  return target.is_gpu() ? use(gpu::Sketch(kernel, target, liberties, decider))
                         : use(cpu::Sketch(kernel, target, liberties, decider));
}

}  // namespace

Schedule schedule_kernel(const Kernel& kernel, const Target& target, const Liberties& liberties,
                         const Parameters& parameters) {
  Decider decider(parameters);
  return with_sketch(kernel, target, liberties, decider, [&](auto sketch) {
    std::string name = apply_template(sketch);
    decider.finish();
    Schedule schedule = std::move(sketch).finish(std::move(name));
    if (target.is_gpu()) gpu::synchronize(schedule.function, target.gpu);
    schedule.function.flushes_denormals =
        !target.is_gpu() && !target.is_portable() && may_flush_denormals(kernel);
    return schedule;
  });
}

std::string decide_kernel(const Kernel& kernel, const Target& target, const Liberties& liberties,
                          Decider& decider) {
  return with_sketch(kernel, target, liberties, decider, [&](auto sketch) {
    sketch.only_decides = true;
    std::string name = apply_template(sketch);
    decider.finish();
    return name;
  });
}

}  // namespace tenon
