// Counts of what the emulator does, which all threads and child processes add to.
#pragma once

#include <cstdint>

namespace tile_emulator {

/// The order is that of the fields of `Counts` in tile_unit.py.
enum class Counter : uint8_t {
  PermissionRequests,
  Configurations,
  Releases,
  Loads,
  Stores,
  Products,
  MultiplyAdds,
  StraddlingRows,
  End,
};

/// From now on, counts are added to this existing file, which has an int64 for each counter.
void count_in_file(const char* path);

void count(Counter counter, int64_t amount = 1);

}  // namespace tile_emulator
