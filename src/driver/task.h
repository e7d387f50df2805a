#pragma once

#include "graph/origin.h"
#include "schedule/schedule.h"

namespace tenon {

/// One call of a kernel, as whoever sets its parameters sees it.
struct Task {
  Kernel kernel;
  Origins origins;
  Target target;
  Numerics numerics;

  /// The same for tasks that have the same choices, in any process.
  std::string identity() const;
  /// The name of the template that the answers lead to. It writes no loops, and so is quick.
  std::string decide(Decider& decider) const;
  /// Of a kernel for a single row: the one for any number, whose packed weights it may share.
  std::optional<Task> general() const;
};

}  // namespace tenon
