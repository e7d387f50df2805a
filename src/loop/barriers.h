#pragma once

// For functions that groups of threads run. Templates write no barriers themselves.

#include "loop/loop.h"

namespace tenon::loop {

/// Puts a barrier before each statement that reads a buffer that the group has written since the
/// last, or that writes one that it has read. A loop or a branch that depends on the thread can
/// hold none, and so counts as one statement.
void place_barriers(Function& function);

/// An internal error if some threads might miss a barrier, or if, between two barriers, one thread
/// writes an element of shared memory that another reads or writes.
void verify_no_races(const Function& function);

}  // namespace tenon::loop
