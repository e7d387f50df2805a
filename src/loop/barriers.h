#pragma once

// Barriers for functions that a GPU's work groups run. Templates write them only for staged
// buffers.

#include "loop/loop.h"

namespace tenon::loop {

/// Puts a barrier before each statement that reads a buffer that the group has written since the
/// last barrier, or that writes a buffer that it has read. A loop or a branch that depends on the
/// thread cannot hold a barrier, and so counts as one statement.
void place_barriers(Function& function);

/// Raises an internal error if some threads might miss a barrier, or if, between two barriers, one
/// thread writes an element of shared memory that another reads or writes. An asynchronous
/// copy counts as a write by no thread, from its start until the barrier after it is awaited.
void verify_no_races(const Function& function);

}  // namespace tenon::loop
