#include "counts.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fault.h"

namespace tile_emulator {
namespace {

/// A shared mapping keeps the counts of a process that crashes, or that leaves through `_exit`.
int64_t* counters = nullptr;

}  // namespace

void count_in_file(const char* path) {
  constexpr size_t kBytes = static_cast<size_t>(Counter::End) * sizeof *counters;
  const int file = open(path, O_RDWR);
  void* mapping = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  require(mapping != MAP_FAILED, "cannot map the file of counts");
  close(file);
  counters = static_cast<int64_t*>(mapping);
}

void count(Counter counter, int64_t amount) {
  if (counters == nullptr) return;
  __atomic_fetch_add(&counters[static_cast<int>(counter)], amount, __ATOMIC_RELAXED);
}

}  // namespace tile_emulator
