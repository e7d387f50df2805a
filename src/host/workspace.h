#pragma once

#include "host/program.h"

namespace tenon::host {

/// One piece of memory for a whole run. A buffer keeps its place, so a `Share` must copy.
struct Workspace {
  static constexpr int64_t kAlignment = 8;

  /// The offset of each slot, and then of each buffer.
  Integers offsets;
  int64_t bytes = 0;
  /// The most that is live at once, which no plan can beat.
  int64_t live_bytes = 0;
};

/// Plans an entry that was lowered with fixed memory. It throws if a size has no bound.
Workspace plan_workspace(const Routine& routine);

}  // namespace tenon::host
