#pragma once

#include "expr/expr.h"

namespace tenon::host {

struct Lifetime {
  Expr bytes;
  /// The first and last instructions that use the tensor.
  int first;
  int last;
};

struct MemoryPlan {
  /// For each slot, the sizes of what it holds, less those that are provably not the largest.
  std::vector<Exprs> slots;
  /// For each tensor, its slot.
  std::vector<int> slot_of;
};

/// Lets tensors that are never live together share a slot. They come in order of first use.
MemoryPlan plan_memory(const std::vector<Lifetime>& tensors);

}  // namespace tenon::host
