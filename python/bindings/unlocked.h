#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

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

}  // namespace tenon::python
