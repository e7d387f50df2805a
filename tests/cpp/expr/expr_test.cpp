#include "expr/expr.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>
#include <vector>

#include "expr/arithmetic.h"

namespace tenon {
namespace {

// One thread drops the last reference to a node while another finds it in the table.
TEST(Expr, ThreadsMakeAndDropTheSameNode) {
  constexpr int kThreads = 4;
  constexpr int kTurns = 300'000;
  std::atomic<int> same = 0;
  std::vector<std::thread> threads(kThreads);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int turn = 0; turn < kTurns; ++turn) {
        const Expr first = integer(DType::Int64, 123'456'789);
        same += int{first == integer(DType::Int64, 123'456'789)};
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(same, kThreads * kTurns);
}

}  // namespace
}  // namespace tenon
