#include "loader/idle_contexts.h"

#include "support/fork.h"

namespace tenon {

TenonContext* IdleContexts::take() {
  const std::scoped_lock lock(fork_safe_mutex<IdleContexts>());
  if (entries_.empty()) return nullptr;
  TenonContext* context = entries_.back().context;
  entries_.pop_back();
  return context;
}

TenonContext* IdleContexts::keep(TenonContext* context) {
  constexpr int64_t kLongestIdle = 256;
  const std::scoped_lock lock(fork_safe_mutex<IdleContexts>());
  entries_.push_back({context, ++runs_});
  const Entry oldest = entries_.front();
  if (runs_ - oldest.idle_since <= kLongestIdle) return nullptr;
  entries_.pop_front();
  return oldest.context;
}

}  // namespace tenon
