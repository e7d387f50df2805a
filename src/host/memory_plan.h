#pragma once

#include "expr/expr.h"

namespace tenon::host {

struct Lifetime {
  Expr bytes;
  /// The first and last instructions that use the tensor.
  int first;
  int last;
};

/// Whether a run finds its memory as it goes, or has all of it laid out beforehand.
enum class Memory : uint8_t { Growing, Fixed };

struct MemoryPlan {
  /// For each slot, the sizes of what it holds, less those that are provably not the largest.
  std::vector<Exprs> slots;
  /// For each tensor, its slot.
  std::vector<int> slot_of;
};

/// Lets tensors that are never live together share a slot. With fixed memory each gets its own,
/// since `plan_workspace` packs them better. The tensors come in order of first use.
MemoryPlan plan_memory(const std::vector<Lifetime>& tensors, Memory memory = Memory::Growing);

}  // namespace tenon::host
