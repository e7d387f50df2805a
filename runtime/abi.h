#pragma once

// What a host program calls. `src/host/assemble.cpp` is the other side.

#include <dlpack/dlpack.h>

#include "runtime/bytecode.h"
#include "runtime/session/session.h"
#include "tenon/offload.h"
#include "tenon/runtime.h"

namespace tenon::runtime {

/// What a model's functions return.
enum Status : uint8_t {
  Success = 0,
  BadInput = 1,
  OutOfMemory = 2,
  BadSetup = 3,
  Stopped = 4,
  /// Or a GPU did.
  RegionFailed = 5
};

/// Runs the tasks from `begin` up to `end`. Each argument is a pointer or a size. The first word of
/// a thread's scratch memory, if it has any, is 0 at the start of a launch. `launch` is for
/// `tenon_poll`.
using Kernel = void (*)(const int64_t* arguments, int64_t begin, int64_t end, void* scratch,
                        void* launch);

/// One call of a kernel, in a library that was compiled for profiling.
struct Event {
  /// The call's number in the host program.
  int64_t call;
  int64_t operations;
  int64_t bytes;
  /// In nanoseconds.
  int64_t start;
  int64_t end;
};

/// How a routine hands control to another, after `tenon_pass`.
enum Transfer : uint8_t { Calling = RegionFailed + 1, TailCalling, Returning };

/// An entry, or a function that the program calls.
struct Routine {
  int64_t register_count;
  int64_t buffer_count;
  /// Of an entry.
  int64_t input_count;
  int64_t output_count;
};

/// A kernel for a GPU. It takes so many addresses, and then so many other words. One with no
/// threads only keeps the place of a region.
struct Shader {
  const char* name;
  const char* code;
  int64_t code_bytes;
  int64_t addresses;
  int64_t words;
  int64_t threads;
  int64_t shared_bytes;
};

/// A Vulkan shader's words are a flag's address and then its arguments. It is pushed the address of
/// a list of them, which is slow to read, and the first so many.
constexpr int kPushedWords = 15;

/// How a CUDA device works with the process's other code.
struct Cuda {
  int (*ordinal)();
  /// Puts later work after all that is now on the legacy default stream.
  void (*await_caller)();
  /// Waits for every stream.
  void (*await_all)();
  const char* (*call)(TenonRegion function, TenonCall* call);
};

/// How a context uses a GPU, which all of a library's contexts share, and take turns on.
struct Device {
  /// Null if there is no memory.
  void* (*allocate)(int64_t bytes);
  void (*release)(void* address, int64_t bytes);
  void (*copy)(void* target, const void* source, int64_t bytes);
  const void* (*fetch)(TenonContext* context, const void* source, int64_t bytes);
  /// Allocates memory that keeps the device open until it is taken back, which is outside any run.
  void* (*lend)(int64_t bytes);
  void (*take_back)(void* address, int64_t bytes);
  /// Null for another API.
  const Cuda* (*cuda)();
  /// All else comes between these two. The second waits, and sets the context's status on failure.
  void (*begin)();
  void (*end)(TenonContext* context);
  void (*close)();
};

struct DeviceProgram {
  /// Gives null and a cause on failure.
  const Device* (*open)(const DeviceProgram* program, const char** cause);
  const Shader* shaders;
  int64_t shader_count;
  const void* weights;
  int64_t weight_bytes;
};

/// An entry that has state, as the C API's sessions see it.
struct SessionEntry {
  SessionPlan plan;
  /// The numbers of the entry's routine and, if the plan has caches, of its appending variant's.
  int64_t plain;
  int64_t appending;
  /// How many inputs and outputs are not state.
  int64_t given_inputs;
  int64_t shown_outputs;
};

/// Returns why no context can be created, or null.
using SetupCheck = const char* (*)();

/// The generated host program.
struct Program {
  /// Runs a frame until it ends or transfers. It calls the functions below.
  int (*step)(int64_t* frame, int64_t* list);
  /// The entries come first.
  const Routine* routines;
  int64_t entry_count;
  int64_t longest_list;
  /// The functions' numbers stay below this, if any is a region's.
  int64_t region_count;
  /// Each says why no context can be created, or returns null. A null ends the list.
  const SetupCheck* checks;
  /// What the CPU must have, with a space after each, and the program for one that does not.
  const char* features;
  const Program* fallback;
  /// Null unless it runs on a GPU.
  const DeviceProgram* device;
};

}  // namespace tenon::runtime

extern "C" {

// Behind the model's own functions.
int tenon_create(const TenonOptions* options, TenonContext** context,
                 const tenon::runtime::Program* program);
int tenon_run(TenonContext* context, const DLTensor* inputs, DLTensor* outputs, int64_t entry);
/// An output in the CPU's memory is one allocation of libc's that starts at its shape. The loader
/// relies on that, in artefacts of every version, to free it after the library is closed.
void tenon_release(DLTensor* output);
const char* tenon_error(const TenonContext* context);
TenonPool* tenon_pool(TenonContext* context);
void tenon_destroy(TenonContext* context);
/// Those of the last run.
const tenon::runtime::Event* tenon_events(const TenonContext* context, int64_t* count);
// These four are in `session.o`, which only a model with state links.
int tenon_create_session(TenonContext* context, const DLTensor* state, TenonSession** session,
                         const tenon::runtime::SessionEntry* entry);
int tenon_run_session(TenonContext* context, TenonSession* session, const DLTensor* inputs,
                      DLTensor* outputs);
int tenon_read_session(TenonContext* context, const TenonSession* session, DLTensor* state);
void tenon_destroy_session(TenonSession* session);

/// One of `Program::checks`. The seal lies `bytes` after the start of the weights.
const char* tenon_check_seal(const char* weights, int64_t bytes);

// For the host program. On failure, those that return a pointer return null, and have set the
// context's status and message. `label` names the tensor, and `type` is its DLPack code and bits.

/// `Program::step` in the VM.
int tenon_interpret(int64_t* frame, int64_t* list, const tenon::runtime::Bytecode* program);

/// Checks an input's type and rank, and gives its elements in row-major order.
const void* tenon_input(TenonContext* context, const DLTensor* inputs, int64_t position,
                        const char* label, int64_t code, int64_t bits, int64_t rank);
int64_t tenon_input_size(const DLTensor* inputs, int64_t position, int64_t axis);
/// Checks the caller's buffer for an output, or allocates one.
void* tenon_output(TenonContext* context, DLTensor* outputs, int64_t position, const char* label,
                   int64_t code, int64_t bits, int64_t rank, const int64_t* shape);
/// Counts a call or a loop's turn, and now and then asks whether to stop.
void* tenon_step(TenonContext* context);
/// Makes room in one of the frame's buffers, which keeps its first `kept` bytes, and gives its
/// start.
void* tenon_reserve(TenonContext* context, int64_t buffer, int64_t bytes, int64_t kept);
void tenon_swap(TenonContext* context, int64_t first, int64_t second);
/// Makes a buffer hold what another does. Data with no owner lasts for the whole run.
void tenon_share(TenonContext* context, int64_t buffer, void* data, void* owner);

// A payload is some sizes, and then the data and the owner of some values. It lies in the list on
// its way to or from a routine, and in an object, whose first size is its tag.

/// Makes an object of the payload in the list.
void* tenon_construct(TenonContext* context, int64_t buffer, int64_t sizes, int64_t values);
/// Keeps the values of the payload in the list alive for the routine that runs next.
void tenon_pass(TenonContext* context, int64_t callee, int64_t sizes, int64_t values);
/// Puts the value that was passed at `word` of the list in a buffer.
void tenon_take(TenonContext* context, int64_t buffer, int64_t word);
/// Shares the value at `word` of an object.
void tenon_field(TenonContext* context, int64_t buffer, const int64_t* object, int64_t word);
/// Makes room for each thread's scratch memory.
void* tenon_reserve_scratch(TenonContext* context, int64_t bytes);
/// Fails only if the run is stopped, and then leaves some tasks undone.
void* tenon_launch(TenonContext* context, tenon::runtime::Kernel kernel, const int64_t* arguments,
                   int64_t tasks, int64_t operations, int64_t bytes);
/// The same, but an access outside a buffer faults. The list has so many words of arguments, which
/// start with so many buffers; then each buffer's bytes; and then whether each is written.
void* tenon_launch_guarded(TenonContext* context, tenon::runtime::Kernel kernel,
                           const int64_t* list, int64_t tasks, int64_t words, int64_t buffers,
                           int64_t scratch_bytes);
/// The arguments are so many tensors, and then the sizes.
void* tenon_call_region(TenonContext* context, TenonRegion function, const char* name,
                        int64_t number, const int64_t* arguments, int64_t tensors);
/// These two go around a launch, and record an event.
void* tenon_begin_event(TenonContext* context, int64_t call, int64_t operations, int64_t bytes);
/// With nanoseconds that are negative, it reads the clock.
void tenon_end_event(TenonContext* context, int64_t nanoseconds);
/// For a kernel, on any thread: not 0 if the run is stopped, and the kernel should return.
int64_t tenon_poll(void* launch);
/// The keys of this run's seeded and unseeded random numbers.
int64_t tenon_run_number(const TenonContext* context);
uint64_t tenon_entropy(TenonContext* context);
int64_t tenon_threads(const TenonContext* context);
/// It may be more than there are CPUs.
int64_t tenon_requested_threads(const TenonContext* context);
void tenon_copy(void* target, const void* source, int64_t bytes);

// Only for a program on a GPU. Its buffers, and so its tensors, are in the device's memory. These
// only queue their work, but for fetching. A failure is reported by the next fetch, or at the run's
// end.

const tenon::runtime::Device* tenon_device_open(const tenon::runtime::DeviceProgram* program,
                                                const char** cause);
void* tenon_device_weights();
void tenon_device_upload(void* target, const void* source, int64_t bytes);
void tenon_device_download(void* target, const void* source, int64_t bytes);
void tenon_device_copy(void* target, const void* source, int64_t bytes);
/// Makes a buffer ready for an output: with its own memory, unless the output lies on the device.
void* tenon_device_output(TenonContext* context, const DLTensor* outputs, int64_t position,
                          int64_t buffer, int64_t bytes);
void tenon_device_wait();
/// Gives a copy, which lasts until the next.
const void* tenon_device_fetch(TenonContext* context, const void* source, int64_t bytes);
/// Gives its nanoseconds if it is timed.
int64_t tenon_device_launch(int64_t shader, const int64_t* arguments, int64_t groups,
                            int64_t is_timed);
/// Their names, a line each. It is for a library with no context, and compiled for profiling.
const char* tenon_devices();

/// These two add to the message of a run that fails because of its inputs.
void tenon_say(TenonContext* context, const char* words);
void tenon_say_number(TenonContext* context, int64_t number);
int64_t tenon_status(const TenonContext* context);
}
