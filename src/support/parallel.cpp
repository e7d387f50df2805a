#include "support/parallel.h"

#include <cxxabi.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <system_error>
#include <vector>

#include "runtime/os.h"
#include "support/job.h"
#include "support/setting.h"

namespace tenon {

int compiler_threads() {
  static const int count = runtime::os::usable_cpu_count();
  return count;
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& work) {
  constexpr std::chrono::milliseconds kWaitBetweenChecks(20);
  // Within a parallel loop, the other threads are busy already.
  thread_local bool is_nested = false;
  const int64_t threads = is_nested ? 1 : std::min<int64_t>(count, compiler_threads());
  std::atomic<int64_t> next = 0;
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const abi::__forced_unwind&) {
      has_failed = true;
      throw;
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  };
  const auto drain = [&] {
    const Setting nesting(is_nested, is_nested || threads > 1);
    for (int64_t item = next++; item < count && !has_failed; item = next++) work(item);
  };
  const auto help = [&, activity = current_activity()] {
    attempt([&] { run_job(activity, [&] { return has_failed.load(); }, drain); });
  };
  std::vector<std::future<void>> helpers;
  helpers.reserve(threads);
  try {
    while (std::ssize(helpers) + 1 < threads)
      helpers.push_back(std::async(std::launch::async, help));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The system allows no more threads, so the others do their share.
  }
  attempt(drain);
  for (const std::future<void>& helper : helpers) {
    while (helper.wait_for(kWaitBetweenChecks) != std::future_status::ready) {
      if (!has_failed) attempt(check_stop);
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tenon
