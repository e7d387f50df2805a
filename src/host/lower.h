#pragma once

#include "host/program.h"
#include "host/weights.h"
#include "kernel/fuse.h"
#include "schedule/schedule.h"

namespace tenon::host {

struct Scheduler {
  /// Chooses a kernel's parameters. It is called once for each tuning task, in their order. A
  /// kernel that only packs is no tuning task.
  std::function<Parameters(const KernelCall&)> choose;
  /// Turns a packing's preferences into legal parameters.
  std::function<Parameters(const Kernel&, const Parameters&)> resolve;
  std::function<Schedule(const Kernel&, const Parameters&)> schedule;
  /// Whether the kernels run on a GPU.
  bool is_for_device;
};

/// Schedules each distinct kernel once, arranges for the packings that the schedules ask for, and
/// gives every tensor a place. A function that no entry reaches is left out.
Program lower(FusedModule module, const Scheduler& scheduler, Memory memory, Weights& weights);

}  // namespace tenon::host
