#pragma once

// The functions that generated code calls, and the tables that it passes to them. `abi_table.h`
// lists the functions for the compiler.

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
  /// A back end's region or a GPU failed.
  RegionFailed = 5
};

/// A kernel runs the tasks from `begin` up to `end`. Each argument is a pointer or a size. The
/// first word of a thread's scratch memory, if it has any, is 0 at the start of a launch. The
/// kernel passes `launch` to `tenon_poll`.
using Kernel = void (*)(const int64_t* arguments, int64_t begin, int64_t end, void* scratch,
                        void* launch);

/// One call of a kernel, in a library that was compiled for profiling.
struct Event {
  /// The call's number in the host program.
  int64_t call;
  int64_t operations;
  int64_t bytes;
  /// Both times are in nanoseconds.
  int64_t start;
  int64_t end;
};

/// How a routine hands control to another, after `tenon_pass`.
enum Transfer : uint8_t { Calling = RegionFailed + 1, TailCalling, Returning };

/// An entry, or a function that the program calls.
struct Routine {
  int64_t register_count;
  int64_t buffer_count;
  /// Only an entry has inputs and outputs.
  int64_t input_count;
  int64_t output_count;
};

/// One form of a shader's code, which follows this header and is padded to a multiple of 8 bytes.
struct Image {
  const char* code() const { return reinterpret_cast<const char*>(this + 1); }
  const Image* next() const {
    return reinterpret_cast<const Image*>(code() + ((bytes + 7) / 8 * 8));
  }

  int64_t bytes;
  /// For CUDA, the architecture, as 80. For Vulkan, 1 if it needs subgroup shuffles, and else 0.
  int64_t needs;
};

/// A kernel for a GPU. Its arguments are `addresses` addresses and then `words` other words. A
/// shader with no threads is a placeholder for a back end's region.
///
/// For OpenCL its code is source. Otherwise that is some images, best first. A CUDA shader with no
/// code lies in the module of the one before it.
struct Shader {
  const Image* images() const { return reinterpret_cast<const Image*>(code); }
  const Image* end() const { return reinterpret_cast<const Image*>(code + code_bytes); }

  const char* name;
  const char* code;
  int64_t code_bytes;
  int64_t addresses;
  int64_t words;
  int64_t threads;
  int64_t shared_bytes;
};

// If a CUDA program has inputs, its last shader copies a tensor into row-major order, with a thread
// for each element. After the target and the source it takes the count of elements, the bytes of
// one, and then the size and the stride in bytes of each axis, from the innermost.
constexpr int kGatherAxes = 5;
constexpr int kGatherWords = 2 + (2 * kGatherAxes);
constexpr int kGatherThreads = 256;

/// What `cuMemAlloc` promises, and so what a back end's library may assume of a tensor.
constexpr int64_t kDeviceAlignment = 256;

/// A Vulkan shader's words are a flag's address and then its arguments. Its push constants hold the
/// address of a list of those words, which is slow to read, and a copy of the first `kPushedWords`.
constexpr int kPushedWords = 15;

/// How a CUDA device works with the process's other code.
struct Cuda {
  int (*ordinal)();
  /// Makes later work wait for all that is now on the legacy default stream.
  void (*await_caller)();
  /// Waits for every stream.
  void (*await_all)();
  /// Copies a tensor that has strides, and whose first element is at `source`, into row-major
  /// order.
  void (*gather)(char* target, const char* source, const DLTensor& tensor);
  const char* (*call)(TenonRegion function, TenonCall* call);
  /// Calls a region's `release`.
  void (*release)(const TenonCall& call);
};

/// The device of a tensor that the runtime keeps in a GPU's memory from run to run: a session's
/// state, or a sequence's cache. Kernels use it where it lies. No caller ever sees one.
constexpr auto kResident = static_cast<DLDeviceType>(0x54656e);

/// A GPU's memory, for tensors that outlive a run. The loader uses an artefact's, so this layout is
/// part of the artefact format.
struct Lender {
  DLDevice (*device)();
  /// `lend` and the copies come within a run, or else between these two. `finish` waits for the
  /// copies, and returns whether the device has done them.
  void (*begin)();
  bool (*finish)();
  /// Returns null if there is no memory. The device stays open until `take_back`, which is called
  /// outside any run.
  void* (*lend)(int64_t bytes);
  void (*take_back)(void* address, int64_t bytes);
  void (*copy)(void* target, const void* source, int64_t bytes);
  void (*download)(void* target, const void* source, int64_t bytes);
};

/// How a context uses a GPU. All of a library's contexts share the GPU, and one uses it at a time.
struct Device {
  /// Returns null if there is no memory.
  void* (*allocate)(int64_t bytes);
  void (*release)(void* address, int64_t bytes);
  void (*copy)(void* target, const void* source, int64_t bytes);
  void (*wait)();
  /// They lend memory for a CUDA output that the caller takes, and for a `kResident` tensor.
  const Lender* to_caller;
  const Lender* to_runtime;
  /// Whether a kernel can reach one allocation by an offset from another.
  bool (*has_flat_addresses)();
  void (*release_region)(const TenonCall& call);
  /// Returns null unless the API is CUDA.
  const Cuda* (*cuda)();
  /// `begin` locks the device, and all other calls come before `end`. `end` waits for the queued
  /// work, and sets the context's status if any failed.
  void (*begin)();
  void (*end)(TenonContext* context);
  void (*close)();
};

struct DeviceProgram {
  /// On failure this returns null, and sets `cause`.
  const Device* (*open)(const DeviceProgram* program, const char** cause);
  const Shader* shaders;
  int64_t shader_count;
  const char* weights;
  int64_t weight_bytes;
  /// Where each weight starts, in rising order.
  const int64_t* weight_offsets;
  int64_t weight_count;
};

/// An entry that has state, as the C API's sessions see it.
struct SessionEntry {
  SessionPlan plan;
  /// The number of each `Variant`'s routine, if the plan needs that variant.
  int64_t routines[3];
  /// How many inputs and outputs are not state.
  int64_t given_inputs;
  int64_t shown_outputs;
};

/// What the runtime knows of a language model; see `Language` in `src/graph/module.h`.
struct LanguagePlan {
  int64_t vocabulary;
  int64_t context;
  int64_t longest_context;
  int64_t cache_bits;
  int64_t cache_width;
};

/// Returns why no context can be created, or null.
using SetupCheck = const char* (*)();

/// The generated host program.
struct Program {
  /// Runs a frame until it ends or transfers control, and returns a `Status` or a `Transfer`.
  int (*step)(int64_t* frame, int64_t* list);
  /// The entries come first.
  const Routine* routines;
  int64_t entry_count;
  int64_t longest_list;
  /// An upper bound on the numbers of regions' functions, or 0 if there are no regions.
  int64_t region_count;
  /// A null ends the list.
  const SetupCheck* checks;
  /// The CPU features that this variant needs, each followed by a space, and the variant to try on
  /// a CPU that lacks one.
  const char* features;
  const Program* fallback;
  /// Null unless the kernels run on a GPU.
  const DeviceProgram* device;
};

}  // namespace tenon::runtime

extern "C" {

// The model's C API forwards to these functions.
int tenon_create(const TenonOptions* options, TenonContext** context,
                 const tenon::runtime::Program* program);
int tenon_run(TenonContext* context, const DLTensor* inputs, DLTensor* outputs, int64_t entry);
/// An output in the CPU's memory is one allocation of libc's that starts at its shape. The loader
/// relies on that, in artefacts of every version, to free it after the library is closed.
void tenon_release(DLTensor* output);
const char* tenon_error(const TenonContext* context);
TenonPool* tenon_pool(TenonContext* context);
void tenon_destroy(TenonContext* context);
/// Returns the events of the last run.
const tenon::runtime::Event* tenon_events(const TenonContext* context, int64_t* count);
// These four are in `session.o`, which only a model with state links.
int tenon_create_session(TenonContext* context, const DLTensor* state, TenonSession** session,
                         const tenon::runtime::SessionEntry* entry);
int tenon_run_session(TenonContext* context, TenonSession* session, const DLTensor* inputs,
                      DLTensor* outputs);
int tenon_read_session(TenonContext* context, const TenonSession* session, DLTensor* state);
void tenon_destroy_session(TenonSession* session);
// These five are in `sequence.o`, which only a language model links.
int tenon_create_sequence(TenonContext* context, int64_t room, TenonSequence** sequence,
                          const tenon::runtime::LanguagePlan* plan);
int64_t tenon_sequence_length(const TenonSequence* sequence);
int tenon_rewind_sequence(TenonContext* context, TenonSequence* sequence, int64_t position);
int tenon_feed(TenonContext* context, TenonSequence* const* sequences, int64_t count,
               const int32_t* tokens, int64_t length, int64_t rows, float* logits);
void tenon_destroy_sequence(TenonSequence* sequence);

/// One of `Program::checks`. The seal lies `bytes` after the start of the weights.
const char* tenon_check_seal(const char* weights, int64_t bytes);

// The host program calls these functions. One that returns a pointer returns null on failure, after
// setting the context's status and message. `label` names a tensor in messages, and `code` and
// `bits` are its DLPack type.

/// The VM's implementation of `Program::step`.
int tenon_interpret(int64_t* frame, int64_t* list, const tenon::runtime::Bytecode* program);

/// Checks an input's type and rank, and gives its elements in row-major order. Those that are on a
/// GPU keep their strides.
const void* tenon_input(TenonContext* context, const DLTensor* inputs, int64_t position,
                        const char* label, int64_t code, int64_t bits, int64_t rank);
int64_t tenon_input_size(const DLTensor* inputs, int64_t position, int64_t axis);
/// Checks the caller's buffer for an output, or allocates one.
void* tenon_output(TenonContext* context, DLTensor* outputs, int64_t position, const char* label,
                   int64_t code, int64_t bits, int64_t rank, const int64_t* shape);
/// Counts a call or a loop iteration, and periodically asks whether to stop.
void* tenon_step(TenonContext* context);
/// Makes room in one of the frame's heap buffers, which keeps its first `kept` bytes. Returns its
/// data.
void* tenon_reserve(TenonContext* context, int64_t buffer, int64_t bytes, int64_t kept);
void tenon_swap(TenonContext* context, int64_t first, int64_t second);
/// Makes a buffer share another's data. Data with no owner lasts for the whole run.
void tenon_share(TenonContext* context, int64_t buffer, void* data, void* owner);

// A payload is the arguments or results of a call, or the fields of an object: first the sizes, and
// then the data and the owner of each value. It passes between routines in the context's list. An
// object's first size is its tag.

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
/// Runs a kernel's tasks. It fails only if the run is stopped, and then leaves some undone.
void* tenon_launch(TenonContext* context, tenon::runtime::Kernel kernel, const int64_t* arguments,
                   int64_t tasks, int64_t operations, int64_t bytes);
/// As `tenon_launch`, but an access outside a buffer faults. `list` holds `words` arguments, of
/// which the first `buffers` are buffers; then each buffer's bytes; and then whether each is
/// written.
void* tenon_launch_guarded(TenonContext* context, tenon::runtime::Kernel kernel,
                           const int64_t* list, int64_t tasks, int64_t words, int64_t buffers,
                           int64_t scratch_bytes);
/// Calls a back end's function. `arguments` holds `tensors` addresses, and then the sizes.
void* tenon_call_region(TenonContext* context, TenonRegion function, const char* name,
                        int64_t number, const int64_t* arguments, int64_t tensors);
/// `tenon_begin_event` and `tenon_end_event` surround a launch, and record an `Event`.
void* tenon_begin_event(TenonContext* context, int64_t call, int64_t operations, int64_t bytes);
/// If `nanoseconds` is negative, the host's clock gives the duration.
void tenon_end_event(TenonContext* context, int64_t nanoseconds);
/// A kernel calls this on any thread, and should return if the result is not 0.
int64_t tenon_poll(void* launch);
/// The next two return the keys of this run's seeded and unseeded random numbers.
int64_t tenon_run_number(const TenonContext* context);
uint64_t tenon_entropy(TenonContext* context);
int64_t tenon_threads(const TenonContext* context);
/// The number of threads that the caller asked for, which may exceed that of the CPUs.
int64_t tenon_requested_threads(const TenonContext* context);
void tenon_copy(void* target, const void* source, int64_t bytes);

// Only a program for a GPU calls the next functions. Its heap buffers, and so its tensors, are in
// the device's memory. All but the two fetches may just queue their work, so a failure is
// reported by the next fetch or at the end of the run.

const tenon::runtime::Device* tenon_device_open(const tenon::runtime::DeviceProgram* program,
                                                const char** cause);
/// Returns the address of the weight that starts at this offset.
void* tenon_device_weight(int64_t offset);
/// Takes the `data` that `tenon_input` gave, and returns the input's address on the device: its
/// own, or that of a copy in `buffer`.
const void* tenon_device_input(TenonContext* context, const DLTensor* inputs, int64_t position,
                               int64_t buffer, const void* data);
void tenon_device_copy(void* target, const void* source, int64_t bytes);
/// Points a buffer at an output that lies on the device, or else reserves device memory for it.
void* tenon_device_output(TenonContext* context, const DLTensor* outputs, int64_t position,
                          int64_t buffer, int64_t bytes);
/// Copies an output to the host by the end of the run, unless it is to stay on the device.
void tenon_device_deliver(const DLTensor* outputs, int64_t position, const void* source);
void tenon_device_wait();
/// Copies device memory to the host. The copy lasts until the next fetch.
const void* tenon_device_fetch(TenonContext* context, const void* source, int64_t bytes);
/// The same for one byte at each of several addresses, which it lays side by side.
const void* tenon_device_fetch_flags(TenonContext* context, const char* const* flags,
                                     int64_t count);
/// Returns the launch's duration in nanoseconds, if it is timed.
int64_t tenon_device_launch(int64_t shader, const int64_t* arguments, int64_t groups,
                            int64_t is_timed);
/// Returns the devices' names, a line each. Only a library that was compiled for profiling exports
/// it, and no context may be open.
const char* tenon_devices();

/// `tenon_say` and `tenon_say_number` fail the run as a bad input, and add to its message.
void tenon_say(TenonContext* context, const char* words);
void tenon_say_number(TenonContext* context, int64_t number);
int64_t tenon_status(const TenonContext* context);
}
