#pragma once

// All that the runtime asks of the operating system, beyond the ISO C functions in `libc.h`. Each
// system implements it in the `os.cpp` of its own folder. Android takes Linux's.

#include <stddef.h>
#include <stdint.h>

namespace tenon::runtime::os {

/// Returns memory that `free` releases, or null if there is none.
void* allocate_aligned(size_t bytes, size_t alignment);
/// Makes the C library return its free pages to the system.
void trim_heap();
/// Hints that a large allocation is worth backing with huge pages.
void prefer_huge_pages(void* memory, size_t bytes);
/// Hints that only scattered parts of some pages will be touched, so that huge ones would be
/// wasted.
void avoid_huge_pages(char* pages, size_t bytes);

size_t page_bytes();
/// Maps zeroed pages that fault on any access until `allow_access`. Returns null on failure.
char* map_pages(uint64_t bytes);
bool allow_access(char* pages, size_t bytes, bool may_write);
void unmap_pages(char* pages, size_t bytes);

using Thread = uintptr_t;
bool start_thread(Thread& thread, void* (*body)(void*), void* argument);
void join_thread(Thread thread);
Thread current_thread();
void yield_thread();
/// Sleeps if `*word` equals `value`, until `wake_all` is called on it. It may return early.
void wait_on(uint32_t* word, uint32_t value);
void wake_all(uint32_t* word);

/// A positive number that differs between a process and its forked child.
int process_id();
/// The number of CPUs that the process may keep busy.
int usable_cpu_count();

/// On AArch64, only the system can read the CPU's feature registers.
enum class ArmFeature : uint8_t { DotProduct, Int8Matmul, BFloat16, Float16 };
bool has_arm_feature(ArmFeature feature);
/// On x86, asks the system to let this process use AMX's tile registers. Returns whether it may.
bool request_tiles();

/// Reads a monotonic clock, in nanoseconds.
int64_t now();
/// Returns false, and does not wait, if the system has no entropy to give.
bool draw_entropy(uint64_t& bits);

// The rest serves oneDNN and GPUs, so only Linux has it. Other models need no dynamic loader.

/// A zeroed mutex is unlocked.
struct Mutex {
  void lock();
  void unlock();

  int64_t storage[8];
};

/// The library is never closed. On failure this returns null, and `library_error` says why.
void* open_library(const char* name);
void* find_symbol(void* library, const char* name);
const char* library_error();
/// Has each fork call `handler` first, until the artefact is unloaded.
void call_before_forks(void (*handler)());

}  // namespace tenon::runtime::os
