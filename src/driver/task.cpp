#include "driver/task.h"

#include "support/text.h"

namespace tenon {

std::string Task::identity() const {
  return text("{}{} {} {}{}", kernel, numerics.winograd, numerics.bfloat16, numerics.fixed_point,
              numerics.float16 && target.device.has_value() ? " float16" : "");
}

std::string Task::decide(Decider& decider) const {
  return decide_kernel(kernel, target, numerics, decider);
}

std::optional<Task> Task::general() const {
  if (kernel.general == nullptr) return std::nullopt;
  return Task{*kernel.general, origins, target, numerics};
}

}  // namespace tenon
