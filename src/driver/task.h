#pragma once

#include "driver/workload.h"
#include "graph/origin.h"

namespace tenon::driver {

/// A tuning task: one call of a kernel, as whoever sets its parameters sees it.
struct Task {
  Kernel kernel;
  Origins origins;
  Target target;
  Numerics numerics;
  /// Identifies the workload in a tuning log; see `driver/workload.h`.
  std::string key = workload_key(kernel, numerics);

  /// Makes the template's decisions, and returns its name. It writes no loops, and so is quick.
  std::string decide(Decider& decider) const {
    return decide_kernel(kernel, target, numerics, decider);
  }

  /// For a GEMV kernel, returns the task for any number of rows, whose packed weights it may share.
  std::optional<Task> general() const {
    if (kernel.general == nullptr) return std::nullopt;
    return Task{*kernel.general, origins, target, numerics};
  }
};

}  // namespace tenon::driver
