#include "host/memory_plan.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "printers.h"
#include "random.h"

namespace tenon::host {
namespace {

constexpr int kSeeds = 100;

class MemoryPlanning : public testing::Test {
 protected:
  std::vector<Lifetime> random_lifetimes(int seed) const {
    Random random(seed);
    const Exprs sizes{0, 1, 100, n, m, n * m, n + 3, floor_div(n + 1, 2), min(n, m)};
    std::vector<Lifetime> tensors;
    for (int first = 0; first < 30; first += static_cast<int>(random.between(0, 2))) {
      const Expr size = random.pick(sizes);
      tensors.push_back(
          {size * random.between(1, 8), first, first + static_cast<int>(random.between(0, 6))});
    }
    return tensors;
  }

  const Expr n = size_symbol("n");
  const Expr m = size_symbol("m");
};

TEST_F(MemoryPlanning, TensorsThatAreLiveTogetherNeverShareASlot) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const auto tensors = random_lifetimes(seed);
    const MemoryPlan plan = plan_memory(tensors);
    ASSERT_EQ(plan.slot_of.size(), tensors.size());
    size_t most_live = 0;
    for (size_t later = 0; later < tensors.size(); ++later) {
      size_t live = 1;
      for (size_t earlier = 0; earlier < later; ++earlier) {
        if (tensors[earlier].last < tensors[later].first) continue;
        ASSERT_NE(plan.slot_of[earlier], plan.slot_of[later]) << "seed " << seed;
        ++live;
      }
      most_live = std::max(most_live, live);
    }
    ASSERT_EQ(plan.slots.size(), most_live) << "seed " << seed;
  }
}

TEST_F(MemoryPlanning, ASlotHoldsItsTensorsAtEverySize) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const auto tensors = random_lifetimes(seed);
    const MemoryPlan plan = plan_memory(tensors);
    for (const Exprs& values : {Exprs{0, 0}, Exprs{1, 1}, Exprs{0, 900}, Exprs{5000, 2}}) {
      const auto bytes = [&](const Expr& size) {
        return *substitute(size, {n, m}, values).as_integer();
      };
      for (size_t i = 0; i < tensors.size(); ++i) {
        int64_t capacity = 0;
        for (const Expr& size : plan.slots[plan.slot_of[i]]) {
          capacity = std::max(capacity, bytes(size));
        }
        ASSERT_GE(capacity, bytes(tensors[i].bytes)) << "seed " << seed;
      }
    }
  }
}

TEST_F(MemoryPlanning, ASlotListsOnlyTheSizesThatMayBeLargest) {
  const MemoryPlan plan = plan_memory({{n, 0, 0}, {n * 4, 1, 1}, {m, 2, 2}, {n * 2, 3, 3}});
  EXPECT_EQ(plan.slots, (std::vector<Exprs>{{n * 4, m}}));
}

TEST_F(MemoryPlanning, TakesTheSmallestSlotThatFits) {
  const MemoryPlan plan = plan_memory({{1000, 0, 0}, {100, 0, 0}, {10, 0, 0}, {50, 1, 1}});
  EXPECT_EQ(plan.slot_of[3], plan.slot_of[1]);
}

}  // namespace
}  // namespace tenon::host
