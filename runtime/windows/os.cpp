// `os.h` for Windows 10 and later. A DLL has no start-up code, and takes its C functions from the
// system's own `ucrtbase.dll`.

#include "runtime/os.h"

#include "runtime/libc.h"

// NOLINTBEGIN(*-identifier*)
extern "C" {
int CloseHandle(uintptr_t handle);
uintptr_t CreateThread(void* security, size_t stack, void* (*body)(void*), void* argument,
                       uint32_t flags, uint32_t* id);
uintptr_t GetCurrentProcess();
uint32_t GetCurrentProcessId();
uint32_t GetCurrentThreadId();
uint64_t GetEnabledXStateFeatures();
int GetProcessAffinityMask(uintptr_t process, uint64_t* own, uint64_t* system);
int QueryPerformanceCounter(int64_t* ticks);
int QueryPerformanceFrequency(int64_t* ticks_per_second);
int SwitchToThread();
void* VirtualAlloc(void* address, size_t bytes, uint32_t action, uint32_t access);
int VirtualFree(void* address, size_t bytes, uint32_t action);
int VirtualProtect(void* address, size_t bytes, uint32_t access, uint32_t* old_access);
uint32_t WaitForSingleObject(uintptr_t handle, uint32_t milliseconds);
int WaitOnAddress(void* address, void* value, size_t bytes, uint32_t milliseconds);
void WakeByAddressAll(void* address);
int __stdio_common_vsprintf(uint64_t options, char* target, size_t size, const char* format,
                            void* locale, va_list arguments);
void _aligned_free(void* memory);
void* _aligned_malloc(size_t bytes, size_t alignment);
int _heapmin();
int rand_s(uint32_t* bits);

// A C compiler's start files would define these. The loader copies the thread-local variables that
// lie between the two marks for each thread, and writes the number of their slot to the index.
int _fltused;
uint32_t _tls_index;
[[gnu::section(".tls")]] char _tls_start;
[[gnu::section(".tls$ZZZ")]] char _tls_end;
extern const struct ThreadLocalDirectory {
  char* start = &_tls_start;
  char* end = &_tls_end;
  uint32_t* index = &_tls_index;
  void* callbacks = nullptr;
  uint32_t zeros = 0;
  uint32_t flags = 0;
} _tls_used = {};
}
// NOLINTEND(*-identifier*)

// The system's `free` cannot release aligned memory, so all memory is of that kind.
void* malloc(size_t size) { return _aligned_malloc(size, alignof(max_align_t)); }
void free(void* memory) { _aligned_free(memory); }

int vsnprintf(char* target, size_t size, const char* format, va_list arguments) {
  constexpr uint64_t kAsInIsoC = 2;
  return __stdio_common_vsprintf(kAsInIsoC, target, size, format, nullptr, arguments);
}

int snprintf(char* target, size_t size, const char* format, ...) {  // NOLINT(*-variadic-*)
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(target, size, format, arguments);
  va_end(arguments);
  return length;
}

namespace tenon::runtime::os {
namespace {

constexpr uint32_t kForever = 0xffff'ffff;
enum Action : uint16_t { Commit = 0x1000, Reserve = 0x2000, Release = 0x8000 };
enum Access : uint8_t { None = 1, Read = 2, ReadAndWrite = 4 };

}  // namespace

void* allocate_aligned(size_t bytes, size_t alignment) { return _aligned_malloc(bytes, alignment); }
void trim_heap() { _heapmin(); }

// Large pages need a privilege, so no process has them unasked.
void prefer_huge_pages(void* /*memory*/, size_t /*bytes*/) {}
void avoid_huge_pages(char* /*pages*/, size_t /*bytes*/) {}

size_t page_bytes() { return 4096; }

char* map_pages(uint64_t bytes) {
  return static_cast<char*>(VirtualAlloc(nullptr, bytes, Reserve, None));
}

bool allow_access(char* pages, size_t bytes, bool may_write) {
  uint32_t before = 0;
  return VirtualAlloc(pages, bytes, Commit, ReadAndWrite) != nullptr &&
         VirtualProtect(pages, bytes, may_write ? ReadAndWrite : Read, &before) != 0;
}

void unmap_pages(char* pages, size_t /*bytes*/) { VirtualFree(pages, 0, Release); }

bool start_thread(Thread& thread, void* (*body)(void*), void* argument) {
  thread = CreateThread(nullptr, 0, body, argument, 0, nullptr);
  return thread != 0;
}

void join_thread(Thread thread) {
  WaitForSingleObject(thread, kForever);
  CloseHandle(thread);
}

Thread current_thread() { return GetCurrentThreadId(); }
void yield_thread() { SwitchToThread(); }
void wait_on(uint32_t* word, uint32_t value) {
  WaitOnAddress(word, &value, sizeof value, kForever);
}
void wake_all(uint32_t* word) { WakeByAddressAll(word); }

int process_id() { return static_cast<int>(GetCurrentProcessId()); }

/// The mask covers one processor group, of at most 64 CPUs.
int usable_cpu_count() {
  uint64_t own = 0;
  uint64_t system = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &system);
  // A process that has threads in several groups gets no mask. Each group has at least 32 CPUs.
  return own != 0 ? __builtin_popcountll(own) : 32;
}

/// Windows gives a thread the tiles when it first uses them.
bool request_tiles() {
  constexpr int kTileData = 18;
  return ((GetEnabledXStateFeatures() >> kTileData) & 1) != 0;
}

int64_t now() {
  constexpr int64_t kSecond = 1'000'000'000;
  int64_t ticks = 0;
  int64_t rate = 0;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return (ticks / rate * kSecond) + (ticks % rate * kSecond / rate);
}

bool draw_entropy(uint64_t& bits) {
  auto* halves = reinterpret_cast<uint32_t*>(&bits);
  return rand_s(halves) == 0 && rand_s(halves + 1) == 0;
}

}  // namespace tenon::runtime::os
