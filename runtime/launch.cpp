#include "runtime/context.h"

namespace tenon::runtime {
namespace {

/// With less work than this, waking other cores and moving data to them costs more than it saves.
constexpr int64_t kLeastSharedOperations = 200000;
constexpr int64_t kLeastSharedBytes = 200000;

/// Kernels start in IEEE's default mode, whatever the caller's is: they round to nearest, keep
/// denormals and trap on nothing. One may change the mode, and leave it to this to restore.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : saved_(read()) { write(kWanted); }
  ~DefaultFloatMode() { write(saved_); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
#ifdef __x86_64__
  using Mode = uint32_t;
  static constexpr Mode kWanted = 0x1f80;
  static Mode read() { return __builtin_ia32_stmxcsr(); }
  static void write(Mode mode) { __builtin_ia32_ldmxcsr(mode); }
#else
  using Mode = uint64_t;
  static constexpr Mode kWanted = 0;
  static Mode read() { return __builtin_arm_rsr64("fpcr"); }
  static void write(Mode mode) { __builtin_arm_wsr64("fpcr", mode); }
#endif

  Mode saved_;
};

struct Launch {
  const TenonContext* context;
  Kernel kernel;
  const int64_t* arguments;
};

void* scratch_of(const TenonContext* context, int worker) {
  return static_cast<char*>(context->scratch.data) + (worker * context->scratch_stride);
}

void run_tasks(void* closure, int64_t begin, int64_t end, int worker) {
  const auto& [context, kernel, arguments] = *static_cast<const Launch*>(closure);
  const DefaultFloatMode mode;
  kernel(arguments, begin, end, scratch_of(context, worker));
}

}  // namespace
}  // namespace tenon::runtime

void tenon_launch(TenonContext* context, tenon::runtime::Kernel kernel, const int64_t* arguments,
                  int64_t tasks, int64_t operations, int64_t bytes) {
  for (int worker = 0; context->has_fresh_scratch && worker < context->threads; ++worker)
    *static_cast<int64_t*>(tenon::runtime::scratch_of(context, worker)) = 0;
  context->has_fresh_scratch = false;
  if (tasks <= 0) return;
  tenon::runtime::Launch launch = {context, kernel, arguments};
  const bool is_large = operations >= tenon::runtime::kLeastSharedOperations ||
                        bytes >= tenon::runtime::kLeastSharedBytes;
  if (context->threads > 1 && tasks > 1 && is_large) {
    context->pool->run(context->pool, context->threads, tenon::runtime::run_tasks, &launch, tasks);
  } else {
    tenon::runtime::run_tasks(&launch, 0, tasks, 0);
  }
}
