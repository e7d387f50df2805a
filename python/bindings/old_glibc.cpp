// What Tenon, Debian's LLVM and libstdc++ use of a glibc after 2.28. Only a wheel links this file.

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>

// NOLINTBEGIN(*-identifier*)
extern "C" {
/// With 0, the C++ library takes every process to have threads.
char __libc_single_threaded = 0;

pid_t tenon_gettid() __asm__("gettid");
pid_t tenon_gettid() { return static_cast<pid_t>(syscall(SYS_gettid)); }

int tenon_tgkill(pid_t process, pid_t thread, int signal) __asm__("tgkill");
int tenon_tgkill(pid_t process, pid_t thread, int signal) {
  return static_cast<int>(syscall(SYS_tgkill, process, thread, signal));
}

uint32_t tenon_arc4random() __asm__("arc4random");
uint32_t tenon_arc4random() {
  uint32_t bits = 0;
  getentropy(&bits, sizeof bits);
  return bits;
}

/// Only LLVM's timers ask for the heap's statistics, and Tenon turns none on.
struct HeapStatistics {
  std::array<size_t, 10> fields;
};
HeapStatistics mallinfo2() { return {}; }
}
// NOLINTEND(*-identifier*)
