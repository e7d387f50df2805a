#pragma once

#include <pthread.h>

#include <mutex>

namespace tenon {

/// Returns a mutex for each `Owner` type. `fork` waits for it, since no thread of the child could
/// unlock it. Never hold two of these mutexes at once.
template <typename Owner>
std::mutex& fork_safe_mutex() {
  // The mutex is never destroyed, since statics and other threads may use it during exit.
  static auto* const mutex = new std::mutex;
  const auto unlock = [] { mutex->unlock(); };
  [[maybe_unused]] static const int status = pthread_atfork([] { mutex->lock(); }, unlock, unlock);
  return *mutex;
}

}  // namespace tenon
