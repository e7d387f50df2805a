#include "support/job.h"

#include <cxxabi.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <exception>

#include "support/error.h"

namespace tenon {
namespace {

/// Only the pages that are touched take memory. The limits on nesting keep recursions well inside.
constexpr size_t kStackBytes = size_t{64} << 20;
constexpr size_t kGuardBytes = size_t{1} << 20;

struct Job {
  const std::function<bool()>& should_stop;
  const std::function<void()>& work;
  std::exception_ptr failure = nullptr;
  bool is_stopped = false;
  unsigned checks = 0;
};

thread_local Job* current_job = nullptr;

class Stack {
 public:
  Stack()
      : start_(mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0)) {
    if (start_ == MAP_FAILED) out_of_memory(kStackBytes, "a stack");
    mprotect(start_, kGuardBytes, PROT_NONE);
  }
  ~Stack() { munmap(start_, kStackBytes); }
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;

  /// `function` must not throw.
  void call(void (*function)()) const {
    ucontext_t caller{};
    ucontext_t callee{};
    getcontext(&callee);
    callee.uc_stack = {.ss_sp = start_, .ss_size = kStackBytes};
    callee.uc_link = &caller;
    makecontext(&callee, function, 0);
    swapcontext(&caller, &callee);
  }

 private:
  void* start_;
};

void work_on_current_job() {
  Job& job = *current_job;
  try {
    job.work();
  } catch (const abi::__forced_unwind&) {
    // Python is exiting, and unwinds a daemon thread that called it back. That cannot cross stacks.
    while (true) pause();
  } catch (...) {
    job.failure = std::current_exception();
  }
}

}  // namespace

void run_job(std::string_view activity, const std::function<bool()>& should_stop,
             const std::function<void()>& work) {
  // This allocates the thread's record of exceptions now. Left to the first throw, which may be for
  // a lack of memory, it would abort.
  [[maybe_unused]] const auto* volatile record = abi::__cxa_get_globals();
  run_activity(activity, [&] {
    Job job{should_stop, work};
    const Setting running(current_job, &job);
    Stack().call(work_on_current_job);
    if (job.failure) std::rethrow_exception(job.failure);
    // The work may have ended without another check.
    if (job.is_stopped) throw Stopped();
  });
}

std::string_view& current_activity() {
  thread_local std::string_view activity = "reading the model";
  return activity;
}

void out_of_memory() { general_error("out of memory while {}", current_activity()); }

void out_of_memory(int64_t bytes, std::string_view purpose) {
  general_error("out of memory while {}: cannot allocate {} bytes for {}", current_activity(),
                bytes, purpose);
}

bool is_stopping() {
  Job* job = current_job;
  if (job == nullptr) return false;
  if (!job->is_stopped && job->should_stop) job->is_stopped = job->should_stop();
  return job->is_stopped;
}

void check_stop() {
  if (is_stopping()) throw Stopped();
}

void check_stop_sometimes() {
  constexpr unsigned kCallsBetweenChecks = 64;
  if (current_job != nullptr && ++current_job->checks % kCallsBetweenChecks == 0) check_stop();
}

}  // namespace tenon
