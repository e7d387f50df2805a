// The part of `os.h` for oneDNN and GPUs. It is apart from the rest, since a fully static
// program gets a warning from the linker if any object refers to `dlopen`.

#include "runtime/linux/libc.h"

namespace tenon::runtime::os {
namespace {

/// This variable's address identifies the artefact in glibc's list of fork handlers.
char handler_owner;

/// Removes the handlers when the artefact is unloaded, as a C compiler's start files would.
__attribute__((destructor)) void remove_fork_handlers() { __cxa_finalize(&handler_owner); }

}  // namespace

void Mutex::lock() { pthread_mutex_lock(storage); }
void Mutex::unlock() { pthread_mutex_unlock(storage); }

void* open_library(const char* name) {
  constexpr int kBindNow = 2;
  return dlopen(name, kBindNow);
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }
const char* library_error() { return dlerror(); }

void call_before_forks(void (*handler)()) {
  if (__register_atfork != nullptr) {
    __register_atfork(handler, nullptr, nullptr, &handler_owner);
  } else if (pthread_atfork != nullptr) {
    // This is musl, which never unloads a library.
    pthread_atfork(handler, nullptr, nullptr);
  }
}

}  // namespace tenon::runtime::os
