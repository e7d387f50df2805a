#include "schedule/builder.h"

#include "kernel/cost.h"
#include "support/ranges.h"
#include "support/text.h"

namespace tenon {

ScheduleBuilderBase::ScheduleBuilderBase(const Kernel& kernel, const Target& target,
                                         const Numerics& numerics, Decider& decider)
    : kernel(kernel), target(target), numerics(numerics), decider(decider) {
  using Space = loop::Buffer::Space;
  const auto space_of = [&](const KernelBuffer& buffer) {
    switch (buffer.role) {
      case KernelBuffer::Role::Output: return Space::Writable;
      case KernelBuffer::Role::Local:
        // On a GPU, `emit_rows` gives each subgroup its own copy, so this one needs no memory.
        if (target.device) return Space::View;
        return buffer.size == 1 ? Space::Stack : Space::Scratch;
      case KernelBuffer::Role::Intermediate: return Space::View;
      default: return Space::ReadOnly;
    }
  };
  decider.preferences.insert(target.preferences.begin(), target.preferences.end());
  for (size_t i = 0; i < kernel.buffers.size(); ++i) {
    const KernelBuffer& buffer = kernel.buffers[i];
    b.add_buffer(text("b{}", i), buffer.dtype, buffer.size, space_of(buffer));
  }
}

bool ScheduleBuilderBase::is_constant(int buffer) const {
  return buffer < std::ssize(kernel.buffers) && kernel.is_constant(buffer);
}

int ScheduleBuilderBase::pack(const Formula& formula, Parameters preferences) {
  const int buffer = b.add_buffer(text("packed{}", packings_.size()), formula.body.type(),
                                  product(extents_of(formula.axes)), loop::Buffer::Space::ReadOnly);
  packings_.push_back({buffer, formula, std::move(preferences)});
  return buffer;
}

void ScheduleBuilderBase::write(const Nest& nest, const Substitution& at) {
  for (const Write& one : nest.writes)
    b.store(one.buffer, substitute(one.position, at), substitute(one.value, at));
}

Schedule ScheduleBuilderBase::finish(std::string name) && {
  Schedule schedule{std::move(b).finish(kernel.symbols()), std::move(packings_)};
  schedule.function.name = std::move(name);
  schedule.function.operations = count_operations(kernel);
  schedule.function.bytes = count_bytes(kernel);
  schedule.function.polls = may_have_long_tasks(kernel);
  return schedule;
}

Substitution with(Substitution at, const Exprs& axes, const Exprs& values) {
  for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = values[i];
  return at;
}

}  // namespace tenon
