#pragma once

#include "host/memory_plan.h"
#include "host/program.h"

namespace tenon::host {

/// Hands out places while a routine is written, and then lets those that are never live together
/// share memory. Until `settle`, a place's index is provisional.
class Storage {
 public:
  /// A slot or a block for a tensor that is first used now.
  Place temporary(Place::Space space, const Expr& bytes);
  /// A block that is shared with nothing.
  Place lasting_block();
  /// Notes that a place is used now.
  Place use(Place place);
  void advance() { ++now_; }
  /// Notes that an `Enter` that comes back is written now.
  void note_call() { calls_.push_back(now_); }

  /// Gives the routine's places their final indices, and each such call its dead blocks.
  void settle(Routine& routine, Memory memory) const;

 private:
  std::vector<Lifetime>& lifetimes(Place::Space space) {
    return space == Place::Space::Slot ? slots_ : blocks_;
  }

  std::vector<Places> find_dead(const MemoryPlan& blocks) const;

  std::vector<Lifetime> slots_;
  std::vector<Lifetime> blocks_;
  /// Their provisional indices count down from -1.
  std::vector<Lifetime> lasting_;
  int now_ = 0;
  std::vector<int> calls_;
};

}  // namespace tenon::host
