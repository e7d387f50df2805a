#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <chrono>

namespace tenon::python {

/// Lets Python handle its signals during a run that has released the GIL. True if a handler has
/// raised, as that of Ctrl-C does; `translate_errors` then keeps its exception.
inline bool is_interrupted() {
  // Taking the GIL may mean a wait for another thread.
  constexpr std::chrono::milliseconds kInterval(200);
  thread_local auto last = std::chrono::steady_clock::now();
  const auto now = std::chrono::steady_clock::now();
  if (now - last < kInterval) return false;
  last = now;
  // Only the main thread handles signals.
  if (gettid() != getpid()) return false;
  const nanobind::gil_scoped_acquire locked;
  return PyErr_CheckSignals() != 0;
}

}  // namespace tenon::python
