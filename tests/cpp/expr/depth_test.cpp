#include <gtest/gtest.h>
#include <pthread.h>

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "support/error.h"
#include "support/job.h"

namespace tenon {
namespace {

Expr nested(const Expr& x, int depth) {
  Expr result = x;
  for (int level = 1; level < depth; ++level) result = unary(Kind::Sin, result);
  return result;
}

TEST(Depth, HasALimit) { EXPECT_THROW(nested(variable("x", DType::Float32), 10'001), Error); }

TEST(Depth, TheDeepestIsRewrittenInAJobAndFreedOnASmallStack) {
  const auto work = [](void*) -> void* {
    const Expr x = variable("x", DType::Float32);
    const Expr y = variable("y", DType::Float32);
    Expr result;
    run_job("testing", {}, [&] { result = substitute(nested(x, 10'000), {{x, y}}); });
    EXPECT_TRUE(result == nested(y, 10'000));
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 128 << 10);
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, work, nullptr), 0);
  pthread_join(thread, nullptr);
}

}  // namespace
}  // namespace tenon
