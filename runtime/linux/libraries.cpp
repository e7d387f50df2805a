// The part of `os.h` that needs the dynamic loader. It is apart from the rest, since a fully static
// program gets a warning from the linker if any object refers to `dlopen`.

#include "runtime/linux/glibc.h"

namespace tenon::runtime::os {
namespace {

/// This variable's address identifies the artefact in glibc's list of fork handlers.
char handler_owner;

/// Removes the handlers when the artefact is unloaded, as a C compiler's start files would.
__attribute__((destructor)) void remove_fork_handlers() { __cxa_finalize(&handler_owner); }

}  // namespace

void* open_library(const char* name) {
  constexpr int kBindNow = 2;
  return dlopen(name, kBindNow);
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }
const char* library_error() { return dlerror(); }

void call_before_forks(void (*handler)()) {
  __register_atfork(handler, nullptr, nullptr, &handler_owner);
}

}  // namespace tenon::runtime::os
