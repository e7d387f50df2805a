#include "runtime/os.h"

#include "runtime/linux/cpu_quota.h"
#include "runtime/linux/libc.h"

namespace tenon::runtime::os {
namespace {

constexpr long kFutexWaitPrivate = 128;
constexpr long kFutexWakePrivate = 129;

/// Entries of the auxiliary vector: `AT_PAGESZ`, `AT_HWCAP` and `AT_HWCAP2`.
enum Auxiliary : uint8_t { PageSize = 6, Capabilities = 16, MoreCapabilities = 26 };

#ifdef __ANDROID__
/// The ELF note that marks a library for Android, with the API level that it needs.
[[gnu::used, gnu::section(".note.android.ident")]] constexpr struct {
  int32_t name_bytes = 8;
  int32_t value_bytes = 4;
  int32_t type = 1;
  char name[8] = "Android";
  int32_t level = __ANDROID_API__;
} kAndroidNote;
#endif

}  // namespace

void* allocate_aligned(size_t bytes, size_t alignment) {
  void* memory = nullptr;
  return posix_memalign(&memory, alignment, bytes) == 0 ? memory : nullptr;
}

void trim_heap() {
  // Only glibc keeps free pages until it is asked.
  if (malloc_trim != nullptr) malloc_trim(0);
}

void prefer_huge_pages(void* memory, size_t bytes) {
  constexpr int kHugePages = 14;
  constexpr size_t kLeastBytes = size_t{4} << 20;
  const auto start = reinterpret_cast<uintptr_t>(memory);
  if (bytes >= kLeastBytes) madvise(start - (start % page_bytes()), bytes, kHugePages);
}

void avoid_huge_pages(char* pages, size_t bytes) {
  constexpr int kNoHugePages = 15;
  madvise(reinterpret_cast<uintptr_t>(pages), bytes, kNoHugePages);
}

size_t page_bytes() { return getauxval(PageSize); }

char* map_pages(uint64_t bytes) {
  constexpr int kNoAccess = 0;
  constexpr int kPrivateAndAnonymous = 0x22;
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
  syscall(Futex, word, kFutexWaitPrivate, static_cast<long>(value), nullptr);
}

void wake_all(uint32_t* word) { syscall(Futex, word, kFutexWakePrivate, long{INT32_MAX}); }

int process_id() { return getpid(); }

int usable_cpu_count() {
  uint64_t mask[128] = {};
  // An unversioned reference to `sched_getaffinity` may bind to its old signature.
  syscall(GetAffinity, 0, sizeof mask, mask);
  long count = 0;
  for (const uint64_t word : mask) count += __builtin_popcountll(word);
  if (const long quota = cpu_quota(""); quota > 0 && (count == 0 || quota < count)) count = quota;
  return count > 1 ? static_cast<int>(count) : 1;
}

bool has_arm_feature(ArmFeature feature) {
  constexpr struct {
    Auxiliary word;
    int bit;
  } kBits[] = {
      {Capabilities, 20}, {MoreCapabilities, 13}, {MoreCapabilities, 14}, {Capabilities, 10}};
  const auto [word, bit] = kBits[static_cast<int>(feature)];
  return ((getauxval(word) >> bit) & 1) != 0;
}

#ifdef __x86_64__
bool request_tiles() {
  constexpr long kArchitectureCall = 158;
  constexpr long kGetSupportedState = 0x1021;
  constexpr long kRequestState = 0x1023;
  constexpr long kTileData = 18;
  uint64_t supported = 0;
  syscall(kArchitectureCall, kGetSupportedState, &supported);
  return ((supported >> kTileData) & 1) != 0 &&
         syscall(kArchitectureCall, kRequestState, kTileData) == 0;
}
#endif

int64_t now() {
  constexpr int kMonotonicClock = 1;
  int64_t time[2];
  clock_gettime(kMonotonicClock, time);
  return (time[0] * 1'000'000'000) + time[1];
}

bool draw_entropy(uint64_t& bits) {
  constexpr unsigned kWithoutBlocking = 1;
  return syscall(GetRandom, &bits, sizeof bits, kWithoutBlocking) == sizeof bits;
}

}  // namespace tenon::runtime::os
