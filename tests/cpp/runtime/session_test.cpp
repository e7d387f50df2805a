#include "runtime/session/session.h"

#include <gtest/gtest.h>

#include "runtime/tensor.h"

namespace tenon::runtime {
namespace {

TEST(Session, TheNextRunReadsTheVeryBufferThatTheLastWrote) {
  int64_t shape[] = {1};
  int64_t start = 5;
  const SessionPort port{"input 'count'", shape, 1, kDLInt, 64, -1, 0, -1, -1, -1};
  const SessionPlan plan{&port, 1, 1, 0, 0};
  const DLTensor initial{&start, {kDLCPU, 0}, 1, port.type(), shape};
  const void* read = nullptr;
  const void* written = nullptr;
  auto run = [&](Variant /*variant*/, const DLTensor* inputs, DLTensor* outputs) {
    read = inputs->data;
    EXPECT_TRUE(copy_tensor(*outputs, *inputs));
    ++*static_cast<int64_t*>(outputs->data);
    written = outputs->data;
    return Success;
  };
  int64_t lacking = 0;
  SessionState* first = start_session(plan, &initial, lacking);
  SessionState* second = step_session(*first, {run, true}, nullptr, nullptr, lacking);
  const void* between = written;
  SessionState* third = step_session(*second, {run, true}, nullptr, nullptr, lacking);
  EXPECT_EQ(read, between);

  // Earlier states stay valid.
  for (SessionState* state : {first, second, third}) {
    DLTensor copy{.device = {kDLCPU, 0}};
    ASSERT_TRUE(read_session(*state, &copy, lacking));
    EXPECT_EQ(*static_cast<int64_t*>(copy.data), start++);
    tenon_release(&copy);
    free_session(state);
  }
}

}  // namespace
}  // namespace tenon::runtime
