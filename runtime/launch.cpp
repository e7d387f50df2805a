// Calls kernels and back ends' regions, and records the calls in a profile.

#include "runtime/context.h"
#include "runtime/processor.h"

namespace tenon::runtime {
namespace {

/// With less work than this, waking other cores and moving data to them costs more than it saves.
constexpr int64_t kLeastSharedOperations = 200000;
constexpr int64_t kLeastSharedBytes = 200000;

/// Kernels start in IEEE's default float mode, whatever the caller's is. A kernel may change the
/// mode, since this restores the caller's.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : saved_(float_mode()) { set_float_mode(kDefaultFloatMode); }
  ~DefaultFloatMode() { set_float_mode(saved_); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  FloatMode saved_;
};

struct Launch {
  TenonContext* context;
  Kernel kernel;
  const int64_t* arguments;
  /// How many tasks a thread runs between polls, or 0 if the whole launch is too short to poll.
  int64_t slice;
  bool is_stopped;
};

void* scratch_of(const TenonContext* context, int worker) {
  return static_cast<char*>(context->scratch.data) + (worker * context->scratch_stride);
}

void run_slice(Launch& launch, int64_t begin, int64_t end, int worker) {
  const DefaultFloatMode mode;
  launch.kernel(launch.arguments, begin, end, scratch_of(launch.context, worker), &launch);
}

void run_tasks(void* closure, int64_t begin, int64_t end, int worker) {
  Launch& launch = *static_cast<Launch*>(closure);
  if (launch.slice == 0) return run_slice(launch, begin, end, worker);
  for (; begin < end && tenon_poll(&launch) == 0; begin += launch.slice)
    run_slice(launch, begin, end - begin > launch.slice ? begin + launch.slice : end, worker);
}

/// The two estimates wrap around if they overflow, so a negative one is huge.
int64_t work_of(int64_t operations, int64_t bytes) {
  int64_t work = 0;
  const bool is_huge =
      operations < 0 || bytes < 0 || __builtin_add_overflow(operations, bytes, &work);
  return is_huge ? INT64_MAX : work;
}

void* reserve_workspace(TenonCall* call, int64_t bytes) {
  return call->context->heap.reserve_tensor(call->context->workspace, bytes, 0);
}

}  // namespace
}  // namespace tenon::runtime

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

int64_t tenon_poll(void* handle) {
  Launch& launch = *static_cast<Launch*>(handle);
  if (__atomic_load_n(&launch.is_stopped, __ATOMIC_RELAXED)) return 1;
  // `should_stop` must not run while a matmul has denormals flushed.
  const DefaultFloatMode mode;
  if (os::current_thread() != launch.context->caller || launch.context->may_go_on()) return 0;
  __atomic_store_n(&launch.is_stopped, true, __ATOMIC_RELAXED);
  return 1;
}

void* tenon_launch(TenonContext* context, Kernel kernel, const int64_t* arguments, int64_t tasks,
                   int64_t operations, int64_t bytes) {
  for (int worker = 0; context->has_fresh_scratch && worker < context->threads; ++worker)
    *static_cast<int64_t*>(scratch_of(context, worker)) = 0;
  context->has_fresh_scratch = false;
  if (tasks <= 0) return context;
  Launch launch = {context, kernel, arguments, 0, false};
  if (context->should_stop != nullptr) {
    const int64_t work = work_of(operations, bytes);
    if (!context->may_do(work)) return nullptr;
    if (work > 2 * kWorkBetweenAsking) launch.slice = (tasks / (work / kWorkBetweenAsking)) + 1;
  }
  const bool is_large = operations >= kLeastSharedOperations || bytes >= kLeastSharedBytes;
  if (context->threads > 1 && tasks > 1 && is_large) {
    context->pool->run(context->pool, context->threads, run_tasks, &launch, tasks);
  } else {
    run_tasks(&launch, 0, tasks, 0);
  }
  return launch.is_stopped ? nullptr : context;
}

void* tenon_call_region(TenonContext* context, TenonRegion function, const char* name,
                        int64_t number, const int64_t* arguments, int64_t tensors) {
  // A region's work is unknown and cannot be cut short, so each call first asks whether to stop.
  if (!context->may_go_on()) return nullptr;
  TenonCall& call = context->calls[number];
  call.tensors = reinterpret_cast<void* const*>(arguments);
  call.sizes = arguments + tensors;
  call.threads = context->threads;
  call.workspace = reserve_workspace;
  call.context = context;
  const Device* device = context->heap.device;
  const char* failure = device != nullptr ? device->cuda()->call(function, &call) : function(&call);
  return failure == nullptr ? context : context->fail(RegionFailed, "%s failed: %s", name, failure);
}

void* tenon_begin_event(TenonContext* context, int64_t call, int64_t operations, int64_t bytes) {
  const int64_t held = context->event_count * int64_t{sizeof(Event)};
  auto* events = static_cast<Event*>(
      context->heap.reserve(context->events, held + int64_t{sizeof(Event)}, held));
  if (events == nullptr) return context->fail_to_allocate(2 * held, "the profile");
  events[context->event_count] = {call, operations, bytes, os::now(), 0};
  return events;
}

void tenon_end_event(TenonContext* context, int64_t nanoseconds) {
  Event& event = static_cast<Event*>(context->events.data)[context->event_count++];
  event.end = nanoseconds < 0 ? os::now() : event.start + nanoseconds;
}

const Event* tenon_events(const TenonContext* context, int64_t* count) {
  *count = context->event_count;
  return static_cast<const Event*>(context->events.data);
}
