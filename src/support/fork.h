#pragma once

#include <pthread.h>

#include <mutex>

namespace tenon {

/// One mutex for each `Owner`. A fork waits for it, since no thread of the child would unlock it.
/// Take no other such mutex while you hold it.
template <typename Owner>
std::mutex& fork_safe_mutex() {
  // Never destroyed: statics and other threads may use it while the process exits.
  static auto* const mutex = new std::mutex;
  const auto unlock = [] { mutex->unlock(); };
  [[maybe_unused]] static const int status = pthread_atfork([] { mutex->lock(); }, unlock, unlock);
  return *mutex;
}

}  // namespace tenon
