#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "runtime/cpu_count.h"

namespace tenon {

int compiler_threads() {
  static const int count = runtime::usable_cpu_count();
  return count;
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& work) {
  std::atomic<int64_t> next = 0;
  const auto drain = [&] {
    for (int64_t item = next++; item < count; item = next++) work(item);
  };
  std::vector<std::future<void>> helpers;
  for (int64_t helper = 1; helper < std::min<int64_t>(count, compiler_threads()); ++helper) {
    helpers.push_back(std::async(std::launch::async, drain));
  }
  drain();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace tenon
