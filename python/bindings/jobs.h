#pragma once

// Work that runs without the GIL, and that Ctrl-C ends.

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <ctime>
#include <optional>

#include "support/job.h"

namespace tenon::python {

/// Releases the GIL while it lives.
class Unlocked {
 public:
  Unlocked() = default;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

  ~Unlocked() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // Python is exiting, and unwinds its daemon threads. From a destructor, that would abort.
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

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

/// Returns the result of `work`, which runs without the GIL, as a job that Ctrl-C ends.
template <typename Work>
auto as_job(std::string_view activity, const Work& work) {
  if constexpr (std::is_void_v<std::invoke_result_t<Work>>) {
    const Unlocked unlocked;
    run_job(activity, is_interrupted, work);
  } else {
    std::optional<std::invoke_result_t<Work>> result;
    const Unlocked unlocked;
    run_job(activity, is_interrupted, [&] { result.emplace(work()); });
    return std::move(*result);
  }
}

}  // namespace tenon::python
