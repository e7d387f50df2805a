#include "driver/task.h"

#include "support/text.h"

namespace tenon {

std::string Task::identity() const {
  return text("{}{} {} {}{}", kernel, liberties.winograd, liberties.bfloat16, liberties.fixed_point,
              liberties.float16 && target.is_gpu() ? " float16" : "");
}

std::string Task::decide(Decider& decider) const {
  return decide_kernel(kernel, target, liberties, decider);
}

std::optional<Task> Task::general() const {
  if (kernel.general == nullptr) return std::nullopt;
  return Task{*kernel.general, origins, target, liberties};
}

}  // namespace tenon
