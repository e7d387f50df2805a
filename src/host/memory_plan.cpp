#include "host/memory_plan.h"

#include <algorithm>
#include <map>

#include "expr/arithmetic.h"
#include "expr/estimate.h"

namespace tenon::host {
namespace {

void include_size(Exprs& sizes, const Expr& size) {
  if (std::ranges::any_of(sizes, [&](const Expr& other) { return (size <= other).is_true(); }))
    return;
  std::erase_if(sizes, [&](const Expr& other) { return (other <= size).is_true(); });
  sizes.push_back(size);
}

}  // namespace

MemoryPlan plan_memory(const std::vector<Lifetime>& tensors, Memory memory) {
  MemoryPlan plan;
  std::vector<int64_t> capacities;
  std::multimap<int64_t, int> free_by_capacity;
  std::multimap<int, int> busy_until;
  for (const Lifetime& tensor : tensors) {
    while (!busy_until.empty() && busy_until.begin()->first < tensor.first) {
      const int slot = busy_until.extract(busy_until.begin()).mapped();
      free_by_capacity.emplace(capacities[slot], slot);
    }
    // The smallest slot that fits, or else the one that needs to grow least.
    const int64_t bytes = estimate_size(tensor.bytes);
    int slot = static_cast<int>(capacities.size());
    if (free_by_capacity.empty()) {
      capacities.push_back(0);
      plan.slots.emplace_back();
    } else {
      const auto fit = free_by_capacity.lower_bound(bytes);
      slot =
          free_by_capacity.extract(fit == free_by_capacity.end() ? std::prev(fit) : fit).mapped();
    }
    capacities[slot] = std::max(capacities[slot], bytes);
    include_size(plan.slots[slot], tensor.bytes);
    if (memory == Memory::Growing) busy_until.emplace(tensor.last, slot);
    plan.slot_of.push_back(slot);
  }
  return plan;
}

}  // namespace tenon::host
