// `os.h` for WebAssembly, whose system is the JavaScript in `model.mjs`. It is built once with
// atomics and once without.

#include "runtime/os.h"

#include "runtime/libc.h"

#define TENON_IMPORT(name) [[clang::import_module("env"), clang::import_name(#name)]]

namespace tenon::runtime::os {

TENON_IMPORT(cpuCount) int cpu_count();
TENON_IMPORT(milliseconds) double milliseconds();
TENON_IMPORT(random) double random_fraction();

void trim_heap() {}
void prefer_huge_pages(void* /*memory*/, size_t /*bytes*/) {}
void avoid_huge_pages(char* /*pages*/, size_t /*bytes*/) {}

// Memory cannot be protected, so pages are an ordinary allocation.
size_t page_bytes() { return kCacheLine; }
char* map_pages(uint64_t bytes) { return allocate_zeroed<char>(bytes); }
bool allow_access(char* /*pages*/, size_t /*bytes*/, bool /*may_write*/) { return true; }
void unmap_pages(char* pages, size_t /*bytes*/) { free(pages); }

void yield_thread() {}
int process_id() { return 1; }
int usable_cpu_count() { return cpu_count(); }
int64_t now() { return static_cast<int64_t>(milliseconds() * 1e6); }

bool draw_entropy(uint64_t& bits) {
  const auto half = [] { return static_cast<uint64_t>(random_fraction() * 0x1p32); };
  bits = (half() << 32) | half();
  return true;
}

#ifdef __wasm_atomics__

/// A worker's stack grows down from the end of this. Its thread-local variables come after it.
struct alignas(kCacheLine) Worker {
  void* (*body)(void*);
  void* argument;
  bool has_ended;
  alignas(kCacheLine) char stack[1 << 20];
};

/// Has an idle worker set its stack pointer and call `run_worker`. Returns false if there is none.
TENON_IMPORT(startWorker) bool start_worker(Worker* worker, void* stack_pointer);
/// The linker defines this.
[[clang::import_name("__wasm_init_tls")]] void start_thread_locals(void* memory) __asm__(
    "__wasm_init_tls");

[[clang::export_name("runWorker")]] void run_worker(Worker* worker) {
  start_thread_locals(worker + 1);
  worker->body(worker->argument);
  __atomic_store_n(&worker->has_ended, true, __ATOMIC_RELEASE);
}

bool start_thread(Thread& thread, void* (*body)(void*), void* argument) {
  auto* worker = static_cast<Worker*>(allocate(sizeof(Worker) + __builtin_wasm_tls_size()));
  if (worker == nullptr) return false;
  worker->body = body;
  worker->argument = argument;
  worker->has_ended = false;
  thread = reinterpret_cast<Thread>(worker);
  if (start_worker(worker, worker + 1)) return true;
  free(worker);
  return false;
}

/// This spins, since a page's main thread may not wait.
void join_thread(Thread thread) {
  auto* worker = reinterpret_cast<Worker*>(thread);  // NOLINT(performance-no-int-to-ptr)
  while (!__atomic_load_n(&worker->has_ended, __ATOMIC_ACQUIRE)) {
  }
  free(worker);
}

Thread current_thread() { return reinterpret_cast<Thread>(__builtin_wasm_tls_base()); }

void wait_on(uint32_t* word, uint32_t value) {
  constexpr int64_t kForever = -1;
  __builtin_wasm_memory_atomic_wait32(reinterpret_cast<int*>(word), static_cast<int>(value),
                                      kForever);
}

void wake_all(uint32_t* word) {
  __builtin_wasm_memory_atomic_notify(reinterpret_cast<int*>(word), UINT32_MAX);
}

#elif defined(__wasm__)

bool start_thread(Thread& /*thread*/, void* (* /*body*/)(void*), void* /*argument*/) {
  return false;
}
void join_thread(Thread /*thread*/) {}
Thread current_thread() { return 0; }
void wait_on(uint32_t* /*word*/, uint32_t /*value*/) {}
void wake_all(uint32_t* /*word*/) {}

#endif

}  // namespace tenon::runtime::os
