#pragma once

#include "host/memory_plan.h"
#include "host/program.h"

namespace tenon::host {

/// Hands out places while a program is written, and then lets those that are never live together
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

  /// Gives the program's places their final indices.
  void settle(Program& program) const;

 private:
  std::vector<Lifetime>& lifetimes(Place::Space space) {
    return space == Place::Space::Slot ? slots_ : blocks_;
  }

  std::vector<Lifetime> slots_;
  std::vector<Lifetime> blocks_;
  /// Their provisional indices count down from -1.
  int64_t lasting_blocks_ = 0;
  int now_ = 0;
};

}  // namespace tenon::host
