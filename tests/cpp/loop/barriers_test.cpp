#include "loop/barriers.h"

#include <gmock/gmock.h>

#include "loop/builder.h"
#include "support/error.h"

namespace tenon::loop {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kThreads = 8;

class Group : public testing::Test {
 protected:
  Function finish() { return std::move(b).finish({}); }

  void reverse() {
    b.store(shared, thread, b.load(data, thread));
    b.store(data, thread, b.load(shared, kThreads - 1 - thread));
  }

  static int count_barriers(const Function& function) {
    const std::string listing = to_string(function);
    int count = 0;
    for (size_t at = 0; (at = listing.find("barrier", at + 1)) != std::string::npos;) ++count;
    return count;
  }

  static void expect_refusal(const Function& function, const char* words) {
    EXPECT_THAT([&] { verify_no_races(function); }, ThrowsMessage<Error>(HasSubstr(words)));
  }

  Builder b;
  int data = b.add_buffer("data", DType::Float32, kThreads, Buffer::Space::Writable);
  int shared = b.add_buffer("shared", DType::Float32, kThreads, Buffer::Space::Shared);
  Expr thread = b.threads(kThreads);
  Exprs task = b.tasks({1});
};

TEST_F(Group, ReadingWhatAnotherWroteNeedsABarrier) {
  reverse();
  Function function = finish();
  expect_refusal(function, "race for shared[7]");
  place_barriers(function);
  EXPECT_EQ(count_barriers(function), 1);
  verify_no_races(function);
}

TEST_F(Group, TheNextTurnWaitsForTheLast) {
  b.loop("turn", 3, [&](const Expr&) { reverse(); });
  Function function = finish();
  Function halfway = function;
  Body& body = std::get<For>(halfway.body.back()).body;
  body.emplace(body.begin() + 1, Barrier{});
  expect_refusal(halfway, "race");
  place_barriers(function);
  EXPECT_EQ(count_barriers(function), 2);
  verify_no_races(function);
}

TEST_F(Group, NoBarrierCuresTwoWritersOfOneElement) {
  b.store(shared, floor_div(thread, 2), b.load(data, thread));
  Function function = finish();
  place_barriers(function);
  expect_refusal(function, "thread 0 and thread 1");
}

TEST_F(Group, NoneGoesWhereOnlySomeThreadsDo) {
  b.when(thread < kThreads - 1, [&] { reverse(); });
  Function function = finish();
  place_barriers(function);
  EXPECT_EQ(count_barriers(function), 0);
  expect_refusal(function, "race");
  std::get<If>(function.body.back()).then.emplace_back(Barrier{});
  expect_refusal(function, "only some threads");
}

/// Copies run `ahead` steps before the one that reads them, through three stages.
Function pipeline(int ahead, int pending, bool has_barrier) {
  constexpr int kStageWords = kThreads * kWordsOfAChunk;
  Builder b;
  const int data = b.add_buffer("data", DType::UInt32, 1024, Buffer::Space::ReadOnly);
  const int stages = b.add_staged("stages", int64_t{3} * kStageWords);
  const Expr thread = b.threads(kThreads);
  b.tasks({1});
  const auto slot = [](const Expr& step, const Expr& owner) {
    return floor_mod(step, 3) * kStageWords + owner * kWordsOfAChunk;
  };
  const auto fetch = [&](const Expr& step) {
    b.add(CopyAsync{stages, slot(step, thread), data, 0, boolean(true), integer(DType::UInt32, 0)});
    b.add(CommitCopies{});
  };
  b.loop("first", ahead, fetch);
  b.loop("step", 20, [&](const Expr& step) {
    b.add(AwaitCopies{pending});
    if (has_barrier) b.add(Barrier{});
    fetch(step + ahead);
    b.load_words(stages, slot(step, kThreads - 1 - thread), kWordsOfAChunk);
  });
  return std::move(b).finish({});
}

TEST_F(Group, APipelineNeedsItsWaitItsBarrierAndAFreeStage) {
  verify_no_races(pipeline(2, 1, true));
  expect_refusal(pipeline(2, 2, true), "a copy and");
  expect_refusal(pipeline(2, 1, false), "a copy and");
  expect_refusal(pipeline(3, 2, true), "a copy and");
}

}  // namespace
}  // namespace tenon::loop
