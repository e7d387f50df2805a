#pragma once

#include <cstdint>
#include <deque>

#include "tenon/runtime.h"

namespace tenon {

/// The contexts of one artefact that no thread is using. Several threads may call it at once.
class IdleContexts {
 public:
  /// Removes and returns the context that ran last, or null if there is none.
  TenonContext* take();
  /// Adds a context. It may return another, which has been idle for hundreds of runs, for the
  /// caller to destroy. So a burst of concurrent runs does not keep its memory for good.
  TenonContext* keep(TenonContext* context);

 private:
  struct Entry {
    TenonContext* context;
    int64_t idle_since;
  };

  std::deque<Entry> entries_;
  int64_t runs_ = 0;
};

}  // namespace tenon
