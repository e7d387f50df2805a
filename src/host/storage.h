#pragma once

#include "host/memory_plan.h"
#include "host/program.h"

namespace tenon::host {

/// Hands out places while a routine is written, and then lets those that are never live together
/// share memory. Until `finalise`, a place's index is provisional.
class Storage {
 public:
  /// A slot or a buffer for a tensor that is first used now.
  Place temporary(Place::Space space, const Expr& bytes);
  /// A buffer that is shared with nothing.
  Place lasting_buffer();
  /// Notes that a place is used now.
  Place use(Place place);
  void advance() { ++now_; }
  /// Notes that a call other than a tail call is written now.
  void note_call() { calls_.push_back(now_); }

  /// Gives the routine's places their final indices, and each such call its dead buffers.
  void finalise(Routine& routine, Memory memory) const;

 private:
  std::vector<Lifetime>& lifetimes(Place::Space space) {
    return space == Place::Space::Slot ? slots_ : buffers_;
  }

  std::vector<Places> find_dead(const MemoryPlan& buffers) const;

  std::vector<Lifetime> slots_;
  std::vector<Lifetime> buffers_;
  /// The lasting buffers, whose provisional indices count down from -1.
  std::vector<Lifetime> lasting_;
  int now_ = 0;
  std::vector<int> calls_;
};

}  // namespace tenon::host
