#pragma once

#include "host/program.h"
#include "host/weights.h"
#include "kernel/fuse.h"
#include "schedule/schedule.h"

namespace tenon::host {

struct Scheduler {
  /// Is asked once for each call, less those that only pack, in the order of their tasks' numbers.
  std::function<Parameters(const KernelCall&)> choose;
  /// Gives the legal parameters that come of a packing's preferences.
  std::function<Parameters(const Kernel&, const Parameters&)> resolve;
  std::function<Schedule(const Kernel&, const Parameters&)> schedule;
};

/// Schedules each distinct kernel once, arranges for the packings that the schedules ask for, and
/// gives every tensor a place. A function that no entry reaches is left out.
Program lower(FusedModule module, const Scheduler& scheduler, Memory memory, Weights& weights);

}  // namespace tenon::host
