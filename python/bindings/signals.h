#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <cstdint>
#include <ctime>

namespace tenon::python {

/// Lets Python handle its signals during work that has released the GIL. Returns true if a handler
/// has raised, as that of Ctrl-C does; `translate_errors` then keeps its exception.
inline bool is_interrupted() {
  // Taking the GIL may mean a wait for another thread.
  constexpr int64_t kMilliseconds = 200;
  // The coarse clock is several times quicker to read.
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const int64_t now = (time.tv_sec * 1000) + (time.tv_nsec / 1'000'000);
  thread_local int64_t last = now;
  if (now - last < kMilliseconds) return false;
  last = now;
  // Only the main thread handles signals.
  if (gettid() != getpid()) return false;
  const nanobind::gil_scoped_acquire locked;
  return PyErr_CheckSignals() != 0;
}

}  // namespace tenon::python
