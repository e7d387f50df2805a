#include <algorithm>

#include "expr/narrow.h"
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

/// Whether a small error in the operation's float operands may become a large one, or a tiny
/// operand's becoming 0 may show.
bool magnifies_errors(const Expr& operation) {
  switch (operation.kind()) {
    case Kind::Log:
    case Kind::Pow:
    case Kind::Sin:
    case Kind::Cos:
    case Kind::Floor:
    case Kind::Ceil:
    case Kind::Round:
    case Kind::Rem: return is_float(operation.type());
    case Kind::Cast: return is_float(operation.operand(0).type()) && !is_real(operation.type());
    default: return false;
  }
}

/// Whether the user's precision rounds all of a kernel's outputs to bfloat16, and nothing in the
/// kernel would make a smaller error than that stand out.
bool may_be_coarse(const Kernel& kernel) {
  const auto is_rounded = [&](const Write& write) {
    return kernel.buffers[write.buffer].role != KernelBuffer::Role::Output ||
           (write.value.is(Kind::Cast) && narrowing_of(write.value).may_flush);
  };
  for (const Stage& stage : kernel.stages) {
    for (const Nest& nest : stage.nests) {
      if (!std::ranges::all_of(nest.writes, is_rounded) ||
          std::ranges::any_of(subexpressions(nest.expressions()), magnifies_errors))
        return false;
    }
  }
  return !kernel.primitive;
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
    schedule.function.is_coarse |= may_be_coarse(kernel);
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
