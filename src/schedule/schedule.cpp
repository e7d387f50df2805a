#include "kernel/denormals.h"
#include "schedule/cpu/templates.h"
#include "schedule/gpu/templates.h"

namespace tenon {
namespace {

/// Calls `use` with a fresh builder of the target's kind.
template <typename Use>
auto with_builder(const Kernel& kernel, const Target& target, const Numerics& numerics,
                  Decider& decider, const Use& use) {
  return target.device ? use(gpu::ScheduleBuilder(kernel, target, numerics, decider))
                       : use(cpu::ScheduleBuilder(kernel, target, numerics, decider));
}

}  // namespace

Schedule schedule_kernel(const Kernel& kernel, const Target& target, const Numerics& numerics,
                         const Parameters& parameters) {
  Decider decider(parameters);
  return with_builder(kernel, target, numerics, decider, [&](auto builder) {
    std::string name = apply_template(builder);
    decider.finish();
    Schedule schedule = std::move(builder).finish(std::move(name));
    if (target.device) gpu::synchronize(schedule.function, *target.device);
    schedule.function.flushes_denormals =
        !target.device && !target.emits_c() && may_flush_denormals(kernel);
    return schedule;
  });
}

std::string decide_kernel(const Kernel& kernel, const Target& target, const Numerics& numerics,
                          Decider& decider) {
  return with_builder(kernel, target, numerics, decider, [&](auto builder) {
    builder.only_decides = true;
    std::string name = apply_template(builder);
    decider.finish();
    return name;
  });
}

}  // namespace tenon
