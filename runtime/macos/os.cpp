// `os.h` for macOS. It uses only public functions, of which the futex came last, in macOS 14.4.

#include "runtime/os.h"

#include "runtime/libc.h"

extern "C" {
void arc4random_buf(void* data, size_t bytes);
uint64_t clock_gettime_nsec_np(int clock);
int getpagesize();
int getpid();
void* mmap(void* address, size_t bytes, int access, int flags, int descriptor, int64_t offset);
int mprotect(void* address, size_t bytes, int access);
int munmap(void* address, size_t bytes);
int os_sync_wait_on_address(void* address, uint64_t value, size_t bytes, uint32_t flags);
int os_sync_wake_by_address_all(void* address, size_t bytes, uint32_t flags);
int posix_memalign(void** memory, size_t alignment, size_t size);
int pthread_create(uintptr_t* thread, const void* attributes, void* (*start)(void*),
                   void* argument);
int pthread_join(uintptr_t thread, void** result);
uintptr_t pthread_self();
int sched_yield();
int sysctlbyname(const char* name, void* value, size_t* bytes, void* new_value, size_t new_bytes);
}

namespace tenon::runtime::os {
namespace {

/// Returns 0 if the system has no such setting.
int read_setting(const char* name) {
  int value = 0;
  size_t bytes = sizeof value;
  return sysctlbyname(name, &value, &bytes, nullptr, 0) == 0 ? value : 0;
}

}  // namespace

void* allocate_aligned(size_t bytes, size_t alignment) {
  void* memory = nullptr;
  return posix_memalign(&memory, alignment, bytes) == 0 ? memory : nullptr;
}

// The allocator returns its free pages unasked, and there are no huge ones.
void trim_heap() {}
void prefer_huge_pages(void* /*memory*/, size_t /*bytes*/) {}
void avoid_huge_pages(char* /*pages*/, size_t /*bytes*/) {}

size_t page_bytes() { return getpagesize(); }

char* map_pages(uint64_t bytes) {
  constexpr int kNoAccess = 0;
  constexpr int kPrivateAndAnonymous = 0x1002;
  void* start = mmap(nullptr, bytes, kNoAccess, kPrivateAndAnonymous, -1, 0);
  return reinterpret_cast<intptr_t>(start) == -1 ? nullptr : static_cast<char*>(start);
}

bool allow_access(char* pages, size_t bytes, bool may_write) {
  constexpr int kRead = 1;
  constexpr int kReadAndWrite = 3;
  return mprotect(pages, bytes, may_write ? kReadAndWrite : kRead) == 0;
}

void unmap_pages(char* pages, size_t bytes) { munmap(pages, bytes); }

bool start_thread(Thread& thread, void* (*body)(void*), void* argument) {
  return pthread_create(&thread, nullptr, body, argument) == 0;
}

void join_thread(Thread thread) { pthread_join(thread, nullptr); }
Thread current_thread() { return pthread_self(); }
void yield_thread() { sched_yield(); }

void wait_on(uint32_t* word, uint32_t value) {
  os_sync_wait_on_address(word, value, sizeof *word, 0);
}

void wake_all(uint32_t* word) { os_sync_wake_by_address_all(word, sizeof *word, 0); }

int process_id() { return getpid(); }

/// Only the performance cores count, since each launch waits for its slowest task.
int usable_cpu_count() {
  const int count = read_setting("hw.perflevel0.logicalcpu");
  return count > 1 ? count : 1;
}

bool has_arm_feature(ArmFeature feature) {
  constexpr const char* kNames[] = {"hw.optional.arm.FEAT_DotProd", "hw.optional.arm.FEAT_I8MM",
                                    "hw.optional.arm.FEAT_BF16", "hw.optional.arm.FEAT_FP16"};
  return read_setting(kNames[static_cast<int>(feature)]) != 0;
}

int64_t now() {
  constexpr int kRawUptimeClock = 8;
  return static_cast<int64_t>(clock_gettime_nsec_np(kRawUptimeClock));
}

bool draw_entropy(uint64_t& bits) {
  arc4random_buf(&bits, sizeof bits);
  return true;
}

}  // namespace tenon::runtime::os
