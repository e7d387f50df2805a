#include "runtime/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "random.h"

namespace tenon::runtime {
namespace {

class ThreadPool : public testing::Test {
 protected:
  template <typename Task>
  void run(int threads, int64_t count, Task task) {
    const auto call = [](void* closure, int64_t begin, int64_t end, int worker) {
      (*static_cast<Task*>(closure))(begin, end, worker);
    };
    pool_->run(pool_.get(), threads, call, &task, count);
  }

  /// Runs a job, and checks all that `TenonPool` promises of it.
  void check_job(int threads, int64_t count) {
    std::vector<std::atomic<int>> visits(count);
    std::vector<std::atomic<bool>> busy(threads);
    run(threads, count, [&](int64_t begin, int64_t end, int worker) {
      ASSERT_TRUE(0 <= worker && worker < threads) << worker << " of " << threads;
      ASSERT_TRUE(0 <= begin && begin <= end && end <= count);
      EXPECT_FALSE(busy[worker].exchange(true));
      for (int64_t item = begin; item < end; ++item) ++visits[item];
      busy[worker] = false;
    });
    EXPECT_EQ(std::ranges::count_if(visits, [](const auto& times) { return times == 1; }), count)
        << threads << " threads";
  }

 private:
  std::unique_ptr<TenonPool, void (*)(TenonPool*)> pool_{create_thread_pool(), destroy_thread_pool};
};

TEST_F(ThreadPool, DoesEachItemOnce) {
  for (const int threads : {1, 2, 3, 8}) {
    for (const int64_t count : {0, 1, 2, 7, 48, 49, 100003}) check_job(threads, count);
  }
}

TEST_F(ThreadPool, TheNumberOfThreadsMayChangeBetweenJobs) {
  Random random(0);
  for (int job = 0; job < 200; ++job) {
    const int threads = static_cast<int>(random.between(1, 6));
    check_job(threads, random.between(0, 3000));
  }
}

TEST_F(ThreadPool, MoreThreadsThanItCanHaveIsNoError) { check_job(kMostThreads + 10, 5000); }

TEST_F(ThreadPool, CallsThatOverlapHaveDistinctWorkers) {
  constexpr int kThreads = 4;
  std::atomic<int> arrived = 0;
  std::vector<int> workers(kThreads);
  // No call returns until all have begun.
  run(kThreads, kThreads, [&](int64_t item, int64_t, int worker) {
    workers[item] = worker;
    ++arrived;
    while (arrived < kThreads) std::this_thread::yield();
  });
  std::ranges::sort(workers);
  EXPECT_EQ(workers, (std::vector{0, 1, 2, 3}));
}

TEST_F(ThreadPool, ServesSeveralCallersAtOnce) {
  std::vector<std::jthread> callers;
  for (const int threads : {2, 3, 4}) {
    callers.emplace_back([this, threads] {
      for (int job = 0; job < 100; ++job) check_job(threads, 1000 + job);
    });
  }
}

TEST_F(ThreadPool, JobsAtTheSameTimeEachGetHelp) {
  constexpr int kThreads = 6;
  std::atomic<int> arrived = 0;
  const auto meet = [&] {
    // No task returns until both of each job's have begun.
    run(kThreads, 2, [&](int64_t, int64_t, int) {
      ++arrived;
      while (arrived < 4) std::this_thread::yield();
    });
  };
  {
    const std::jthread other(meet);
    meet();
  }
  EXPECT_EQ(arrived, 4);
}

TEST_F(ThreadPool, ATaskMayStartAJob) {
  run(2, 4, [&](int64_t, int64_t, int) { check_job(2, 100); });
}

}  // namespace
}  // namespace tenon::runtime
