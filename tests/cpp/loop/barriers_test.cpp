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
  expect_refusal(function, "threads 0 and 1");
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

}  // namespace
}  // namespace tenon::loop
