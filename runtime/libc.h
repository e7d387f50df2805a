#pragma once

// The functions of ISO C that the runtime uses. The runtime is built for every target with no
// sysroot, so it declares them itself. Each must also be in `stubs/libc.txt`.

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime/os.h"

extern "C" {
void free(void* memory);
char* getenv(const char* name);
void* malloc(size_t size);
int memcmp(const void* a, const void* b, size_t size);
void* memcpy(void* target, const void* source, size_t size);
void* memmove(void* target, const void* source, size_t bytes);
void* memset(void* target, int value, size_t size);
void* realloc(void* memory, size_t size);
int snprintf(char* target, size_t size, const char* format, ...);
size_t strlen(const char* text);
int strncmp(const char* a, const char* b, size_t size);
char* strstr(const char* text, const char* part);
int vsnprintf(char* target, size_t size, const char* format, va_list arguments);
}

namespace tenon::runtime {

constexpr size_t kCacheLine = 64;

/// Returns memory that is aligned to a cache line, or null if there is none.
inline void* allocate(size_t bytes) {
  return os::allocate_aligned(bytes > 0 ? bytes : 1, kCacheLine);
}

template <typename T>
T* allocate_zeroed(size_t count = 1) {
  const size_t bytes =
      count * sizeof(T);  // NOLINT(bugprone-sizeof-expression): T may be a pointer.
  void* memory = allocate(bytes);
  return static_cast<T*>(memory != nullptr ? memset(memory, 0, bytes) : nullptr);
}

}  // namespace tenon::runtime
