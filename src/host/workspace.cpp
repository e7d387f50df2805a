#include "host/workspace.h"

#include <map>

#include "expr/arithmetic.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::host {
namespace {

/// This limit lets 32 bits hold every position.
constexpr int64_t kLargestWorkspace = INT32_MAX;

int64_t upper_bound_of(const Expr& size) {
  if (size.bounds().high <= kLargestWorkspace) return std::max<int64_t>(size.bounds().high, 0);
  if (size.is_constant()) unsupported("target c cannot have a workspace of over 2 GB");
  unsupported("target c needs static shapes, but a size within the model depends on data");
}

/// Names the nodes of the first kernel that has a size that is not constant, if there is one.
std::string first_to_vary(const Instructions& instructions) {
  const auto is_fixed = [](const TensorType& type) { return to_integers(type.shape).has_value(); };
  const auto visit = Overloaded{
      [&](const Call& call) {
        return std::ranges::all_of(call.types, is_fixed) ? "" : join(call.origins, ", ");
      },
      [](const Branch& branch) {
        return std::max(first_to_vary(branch.then), first_to_vary(branch.otherwise));
      },
      [](const Repeat& repeat) { return first_to_vary(repeat.body); },
      [](const auto&) { return std::string(); },
  };
  for (const Instruction& instruction : instructions) {
    if (std::string nodes = std::visit(visit, instruction); !nodes.empty()) return nodes;
  }
  return "";
}

/// Finds each buffer's largest size and its lifetime. Two buffers that swap get the same of both.
class Capacities {
 public:
  explicit Capacities(const Routine& routine)
      : bytes(routine.buffer_count), lives(drop(routine.lifetimes, routine.slots.size())) {
    follow(routine.instructions, 1);
  }

  Integers bytes;
  std::vector<Lifetime> lives;

 private:
  void follow(const Instructions& instructions, const Expr& iterations) {
    const auto visit = Overloaded{
        [&](const Reserve& reserve) {
          if (reserve.kept == 0) return hold(reserve.place, upper_bound_of(reserve.bytes));
          // The buffer grows by a piece in each iteration.
          if (iterations.bounds().high > kLargestWorkspace)
            unsupported("target c needs a constant trip count for a loop that gathers its results");
          const int64_t growth =
              upper_bound_of(iterations) * upper_bound_of(reserve.bytes - reserve.kept);
          hold(reserve.place, bytes[reserve.place.index] + growth);
        },
        [&](const Share& share) { hold(share.target, upper_bound_of(share.bytes)); },
        [&](const Swap& swap) {
          hold(swap.first, bytes[swap.second.index]);
          hold(swap.second, bytes[swap.first.index]);
          lives[swap.second.index] = lives[swap.first.index];
        },
        [&](const Branch& branch) {
          follow(branch.then, iterations);
          follow(branch.otherwise, iterations);
        },
        [&](const Repeat& repeat) { follow(repeat.body, repeat.limit); },
        [](const auto&) {},
    };
    for (const Instruction& instruction : instructions) std::visit(visit, instruction);
  }

  void hold(const Place& place, int64_t size) {
    if (place.space == Place::Space::Heap) bytes[place.index] = std::max(bytes[place.index], size);
  }
};

struct Interval {
  int64_t bytes;
  int first;
  int last;
};

int64_t most_live(const std::vector<Interval>& intervals) {
  std::map<int, int64_t> changes;
  for (const Interval& interval : intervals) {
    changes[interval.first] += interval.bytes;
    changes[interval.last + 1] -= interval.bytes;
  }
  int64_t live = 0;
  int64_t most = 0;
  for (const auto& [time, change] : changes) most = std::max(most, live += change);
  return most;
}

/// Puts each interval, in the given order, in the lowest gap that it fits.
Workspace place_in_order(const std::vector<Interval>& intervals, const Integers& order) {
  Workspace plan{Integers(intervals.size())};
  std::multimap<int64_t, const Interval*> placed;
  for (const int64_t number : order) {
    const Interval& own = intervals[number];
    int64_t offset = 0;
    for (const auto& [start, other] : placed) {
      if (start >= offset + own.bytes) break;
      if (other->first <= own.last && own.first <= other->last)
        offset = std::max(offset, start + other->bytes);
    }
    placed.emplace(plan.offsets[number] = offset, &own);
    plan.bytes = std::max(plan.bytes, offset + own.bytes);
  }
  return plan;
}

/// Places the intervals greedily by size. To improve on that, it repeatedly moves the one that ends
/// highest to the front of the order, and places them again.
Workspace place(const std::vector<Interval>& intervals) {
  constexpr int64_t kMostComparisons = 100'000'000;
  constexpr int64_t kMostAttempts = 200;
  const int64_t count = std::ssize(intervals);
  const int64_t least = most_live(intervals);
  Integers order = iota(0, count);
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(-intervals[i].bytes, i); });
  Workspace best = place_in_order(intervals, order);
  Workspace last = best;
  for (int64_t attempts = std::min(kMostAttempts, kMostComparisons / ((count * count) + 1));
       attempts > 0 && best.bytes > least; --attempts) {
    const auto highest = std::ranges::max_element(
        order, {}, [&](int64_t i) { return last.offsets[i] + intervals[i].bytes; });
    std::rotate(order.begin(), highest, highest + 1);
    last = place_in_order(intervals, order);
    if (last.bytes < best.bytes) best = last;
  }
  best.live_bytes = least;
  return best;
}

}  // namespace

Workspace plan_workspace(const Routine& routine) try {
  const Capacities buffers(routine);
  const Integers sizes = concat(
      map(routine.slots, [](const Exprs& slot) { return upper_bound_of(slot[0]); }), buffers.bytes);
  const auto lives = concat(take(routine.lifetimes, routine.slots.size()), buffers.lives);
  Workspace plan = place(map(iota(0, std::ssize(sizes)), [&](int64_t i) {
    return Interval{round_up(sizes[i], Workspace::kAlignment), lives[i].first, lives[i].last};
  }));
  upper_bound_of(plan.bytes);
  return plan;
} catch (const Error& error) {
  const std::string nodes = first_to_vary(routine.instructions);
  throw nodes.empty() ? error : error.within(nodes);
}

}  // namespace tenon::host
