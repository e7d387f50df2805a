#include "runtime/cpu_count.h"

#include "runtime/libc.h"

namespace tenon::runtime {
namespace {

/// Leaves alone whatever the file does not give.
void read_numbers(const char* path, long* first, long* second) {
  void* file = fopen(path, "re");
  if (file == nullptr) return;
  fscanf(file, "%ld %ld", first, second);  // NOLINT(bugprone-unchecked-string-to-number-conversion)
  fclose(file);
}

}  // namespace

int usable_cpu_count() {
  uint64_t mask[128] = {};
  // By system call: an unversioned reference to `sched_getaffinity` may bind to its old signature.
  syscall(kGetAffinityCall, 0, sizeof mask, mask);
  long count = 0;
  for (const uint64_t word : mask) count += __builtin_popcountll(word);

  long quota = 0;
  long period = 0;
  long unused = 0;
  read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &quota, &unused);
  read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &period, &unused);
  read_numbers("/sys/fs/cgroup/cpu.max", &quota, &period);
  if (quota > 0 && period > 0 && quota / period < count) count = quota / period;
  return count > 1 ? static_cast<int>(count) : 1;
}

}  // namespace tenon::runtime
