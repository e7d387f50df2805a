#pragma once

#include "runtime/abi.h"
#include "runtime/heap.h"
#include "runtime/os.h"

namespace tenon::runtime {

/// The work between two calls of `should_stop`, as operations plus bytes. It is under a millisecond
/// of a matmul, and tens of milliseconds of scalar code.
constexpr int64_t kWorkBetweenAsking = int64_t{1} << 25;

/// The first registers of one activation of a routine. Frames lie on the heap, so the depth of
/// calls does not depend on the thread's stack. A pointer of 32 bits is the low half of its
/// register, and nothing reads the other.
struct Frame {
  HeapBuffer* buffers() { return reinterpret_cast<HeapBuffer*>(this + 1); }

  alignas(int64_t) TenonContext* context;
  alignas(int64_t) const DLTensor* inputs;
  alignas(int64_t) DLTensor* outputs;
  int64_t resume;
  alignas(int64_t) Frame* caller;
  alignas(int64_t) const Routine* routine;
};
static_assert(sizeof(Frame) == kFirstBufferRegister * sizeof(int64_t));

/// Returns null if there is no memory.
Frame* new_frame(TenonContext* context, int64_t routine);
void free_frame(Frame* frame);

/// Runs an entry and all that it calls, and returns the status. However the run ends, only the
/// entry's own working memory stays allocated.
int run_entry(TenonContext* context, int64_t entry, const DLTensor* inputs, DLTensor* outputs);

/// Checks an input's type, rank, device, shape and address. If it is bad, this fails the run.
bool check_input(TenonContext* context, const DLTensor& input, const char* label, int64_t code,
                 int64_t bits, int64_t rank);

}  // namespace tenon::runtime

struct TenonContext {
  void clear_failure() {
    status = tenon::runtime::Success;
    message[0] = '\0';
  }
  /// Adds to the message as `printf` would, and returns null for the caller to pass on.
  [[gnu::format(printf, 3, 4)]] decltype(nullptr) fail(tenon::runtime::Status cause,
                                                       const char* pattern, ...);
  /// Fails the run for lack of memory. A negative `bytes` stands for a size that overflowed.
  decltype(nullptr) fail_to_allocate(int64_t bytes, const char* purpose);
  /// Counts work that the run is about to do, and periodically calls `may_go_on`.
  bool may_do(int64_t work) {
    if (work >= tenon::runtime::kWorkBetweenAsking - work_done) return may_go_on();
    work_done += work;
    return true;
  }
  /// Calls `should_stop`. If that says to stop, this fails the run and returns false.
  bool may_go_on();
  /// Numbers the run, and now and then frees the working memory that recent runs have not needed.
  void begin_run();
  /// Frees all the working memory. The device, if there is one, must be locked.
  void release_memory();

  TenonPool* pool;
  bool owns_pool;
  /// The threads that a launch uses, which are no more than the CPUs.
  int threads;
  int requested_threads;
  int (*should_stop)(TenonContext* context);
  /// The thread that called the model, which alone may ask `should_stop`.
  tenon::runtime::os::Thread caller;
  /// The work in this run since `should_stop` was last called.
  int64_t work_done;

  /// The counter that numbers runs, which other contexts may share.
  int64_t* run_count;
  int64_t own_run_count;
  int64_t run_number;
  /// The number of the run at which unused memory was last freed.
  int64_t last_shrink;
  /// The key of this run's unseeded random numbers, or 0 until one is asked for.
  uint64_t entropy;

  const tenon::runtime::Program* program;
  /// The entry and the inputs of the present run.
  const tenon::runtime::Routine* entry;
  const DLTensor* inputs;
  tenon::runtime::Heap heap;
  /// A frame for each entry, whose buffers are kept from run to run.
  tenon::runtime::Frame** entries;
  /// The frame that is running.
  tenon::runtime::Frame* frame;
  int64_t* list;
  /// What `tenon_pass` was last given.
  int64_t callee;
  tenon::runtime::HeapBuffer* passed;
  int64_t passed_count;

  tenon::runtime::HeapBuffer scratch;
  int64_t scratch_stride;
  /// Whether scratch memory has been reserved for the next launch.
  bool has_fresh_scratch;
  /// For each input, room for a row-major copy.
  tenon::runtime::HeapBuffer* copies;
  int64_t copy_count;
  /// The last copy from a GPU that the host program asked for.
  tenon::runtime::HeapBuffer fetched;
  /// Whether this run's work on CUDA is already ordered after the caller's.
  bool follows_caller;
  tenon::runtime::HeapBuffer events;
  int64_t event_count;

  /// The state of each back end's region, by the number of its function.
  TenonCall* calls;
  tenon::runtime::HeapBuffer workspace;

  int status;
  char message[1024];
};
