// The tiles and the configuration of each thread, and the rules for their use.
#pragma once

#include "instruction.h"

namespace tile_emulator {

/// Lets every thread of the process use tile data.
void permit_tile_data();

/// Performs a tile instruction on this thread's tiles. Where hardware would refuse it, the process
/// ends with a message. A bad address raises SIGSEGV, as it does on hardware.
void perform(const Instruction& instruction);

}  // namespace tile_emulator
