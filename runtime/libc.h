#pragma once

// The functions of ISO C that the runtime uses. The runtime is built for every target with no
// sysroot, so it declares them itself. A system has each in its `stubs/`, or defines it.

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

// These return null if there is no memory. They take counts of 64 bits, which `size_t` may lack.

inline void* allocate_unaligned(uint64_t bytes) {
  return bytes == static_cast<size_t>(bytes) ? malloc(bytes) : nullptr;
}

/// The memory is aligned to a cache line.
inline void* allocate(uint64_t bytes) {
  if (bytes != static_cast<size_t>(bytes)) return nullptr;
  return os::allocate_aligned(bytes > 0 ? bytes : 1, kCacheLine);
}

template <typename T>
T* allocate_zeroed(uint64_t count = 1) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer.
  const uint64_t bytes = count * sizeof(T);
  void* memory = allocate(bytes);
  return static_cast<T*>(memory != nullptr ? memset(memory, 0, bytes) : nullptr);
}

}  // namespace tenon::runtime
