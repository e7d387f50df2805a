#pragma once

// What the runtime takes from libc. It is built for every target with no sysroot, so it declares
// these itself. Each must also be in `stubs/libc.txt`.

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

extern "C" {
// NOLINTBEGIN(*-identifier*)
void __cxa_finalize(void* library);
int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(), void* library);
[[noreturn]] void _exit(int status);
// NOLINTEND(*-identifier*)
int clock_gettime(int clock, int64_t* seconds_and_nanoseconds);
int close(int descriptor);
int dlclose(void* library);
char* dlerror();
void* dlopen(const char* name, int flags);
void* dlsym(void* library, const char* name);
int dup(int descriptor);
int dup2(int descriptor, int number);
int fclose(void* file);
void* fopen(const char* path, const char* mode);
void free(void* memory);
int fscanf(void* file, const char* format, ...);
char* getenv(const char* name);
int getpid();
long getrandom(void* data, size_t size, unsigned flags);
void* malloc(size_t size);
int malloc_trim(size_t slack);
int memcmp(const void* a, const void* b, size_t size);
void* memcpy(void* target, const void* source, size_t size);
void* memmove(void* target, const void* source, size_t bytes);
int memfd_create(const char* name, unsigned flags);
void* memset(void* target, int value, size_t size);
void* mmap(void* address, size_t bytes, int access, int flags, int descriptor, long offset);
int mprotect(void* address, size_t bytes, int access);
int munmap(void* address, size_t bytes);
int poll(void* requests, unsigned long count, int timeout);
int posix_memalign(void** memory, size_t alignment, size_t size);
int pthread_create(uintptr_t* thread, const void* attributes, void* (*start)(void*),
                   void* argument);
int pthread_join(uintptr_t thread, void** result);
int pthread_mutex_lock(void* mutex);
int pthread_mutex_unlock(void* mutex);
uintptr_t pthread_self();
void* realloc(void* memory, size_t size);
long read(int descriptor, void* data, size_t size);
int sched_yield();
int snprintf(char* target, size_t size, const char* format, ...);
size_t strlen(const char* text);
unsigned long getauxval(unsigned long type);
int strncmp(const char* a, const char* b, size_t size);
char* strstr(const char* text, const char* part);
long syscall(long number, ...);
int vsnprintf(char* target, size_t size, const char* format, va_list arguments);
long write(int descriptor, const void* data, size_t size);
}

namespace tenon::runtime {

#ifdef __x86_64__
constexpr long kFutexCall = 202;
constexpr long kGetAffinityCall = 204;
#else
constexpr long kFutexCall = 98;
constexpr long kGetAffinityCall = 123;
#endif

constexpr size_t kCacheLine = 64;
/// For `dlopen`.
constexpr int kBindNow = 2;

/// In nanoseconds.
inline int64_t now() {
  constexpr int kMonotonicClock = 1;
  int64_t time[2];
  clock_gettime(kMonotonicClock, time);
  return (time[0] * 1'000'000'000) + time[1];
}

/// Aligned to a cache line. Null if there is no memory.
inline void* allocate(size_t bytes) {
  void* memory = nullptr;
  return posix_memalign(&memory, kCacheLine, bytes > 0 ? bytes : 1) == 0 ? memory : nullptr;
}

template <typename T>
T* allocate_zeroed(size_t count = 1) {
  const size_t bytes =
      count * sizeof(T);  // NOLINT(bugprone-sizeof-expression): T may be a pointer.
  void* memory = allocate(bytes);
  return static_cast<T*>(memory != nullptr ? memset(memory, 0, bytes) : nullptr);
}

}  // namespace tenon::runtime
