#pragma once

// The functions of the C library that only this folder and the runner may use. glibc 2.17 and musl
// have each, unless it is weak. Anything newer is a system call.

#include "runtime/libc.h"

extern "C" {
// NOLINTBEGIN(*-identifier*)
void __cxa_finalize(void* library);
[[gnu::weak]] int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(),
                                    void* library);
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
int fscanf(void* file, const char* format, ...);
unsigned long getauxval(unsigned long type);
int getpid();
int madvise(uintptr_t address, size_t bytes, int advice);
[[gnu::weak]] int malloc_trim(size_t slack);
void* mmap(void* address, size_t bytes, int access, int flags, int descriptor, long offset);
int mprotect(void* address, size_t bytes, int access);
int munmap(void* address, size_t bytes);
int poll(void* requests, unsigned long count, int timeout);
int posix_memalign(void** memory, size_t alignment, size_t size);
[[gnu::weak]] int pthread_atfork(void (*prepare)(), void (*parent)(), void (*child)());
int pthread_create(uintptr_t* thread, const void* attributes, void* (*start)(void*),
                   void* argument);
int pthread_join(uintptr_t thread, void** result);
int pthread_mutex_lock(void* mutex);
int pthread_mutex_unlock(void* mutex);
uintptr_t pthread_self();
long read(int descriptor, void* data, size_t size);
int sched_yield();
long syscall(long number, ...);
long write(int descriptor, const void* data, size_t size);
}

namespace tenon::runtime {

#ifdef __x86_64__
enum SystemCall : int16_t {
  Futex = 202,
  GetAffinity = 204,
  GetRandom = 318,
  CreateMemoryFile = 319
};
#elif defined(__aarch64__)
enum SystemCall : int16_t {
  Futex = 98,
  GetAffinity = 123,
  GetRandom = 278,
  CreateMemoryFile = 279
};
#else
#error "This architecture needs the numbers of its system calls."
#endif

}  // namespace tenon::runtime
