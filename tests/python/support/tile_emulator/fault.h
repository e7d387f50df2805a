#pragma once

#include <unistd.h>

#include <cstdio>

namespace tile_emulator {

/// This is `FAULT_STATUS` in tile_unit.py.
constexpr int kFaultStatus = 70;

/// Ends the process with the message unless the condition holds.
inline void require(bool condition, const char* message) {
  if (condition) return;
  dprintf(STDERR_FILENO, "tile emulator: %s\n", message);
  _exit(kFaultStatus);
}

}  // namespace tile_emulator
