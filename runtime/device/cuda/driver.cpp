// CUDA's driver API. Launches are batched until the host needs the stream. A batch that has been
// seen before, with the same sizes and addresses, is replayed as a CUDA graph. An output that stays
// on the device has a new address in each run, so a graph may hold only the start of a batch.

#include "runtime/device/driver.h"

namespace tenon::runtime::driver {
namespace {

using Handle = void*;

// Where a name ends in `_v2`, the one without that suffix is an older interface.
#define TENON_FOR_EACH_FUNCTION(F)                                                                \
  F(cuInit, unsigned)                                                                             \
  F(cuGetErrorName, int, const char**)                                                            \
  F(cuDeviceGet, int*, int)                                                                       \
  F(cuDeviceGetName, char*, int, int)                                                             \
  F(cuDevicePrimaryCtxRetain, Handle*, int)                                                       \
  F(cuDevicePrimaryCtxRelease_v2, int)                                                            \
  F(cuCtxPushCurrent_v2, Handle)                                                                  \
  F(cuCtxPopCurrent_v2, Handle*)                                                                  \
  F(cuCtxSynchronize, void)                                                                       \
  F(cuModuleLoadData, Handle*, const void*)                                                       \
  F(cuModuleGetFunction, Handle*, Handle, const char*)                                            \
  F(cuModuleUnload, Handle)                                                                       \
  F(cuMemAlloc_v2, char**, size_t)                                                                \
  F(cuMemFree_v2, char*)                                                                          \
  F(cuMemcpyAsync, char*, const char*, size_t, Handle)                                            \
  F(cuMemcpyDtoHAsync_v2, char*, const char*, size_t, Handle)                                     \
  F(cuMemcpyDtoDAsync_v2, char*, const char*, size_t, Handle)                                     \
  F(cuStreamCreate, Handle*, unsigned)                                                            \
  F(cuStreamSynchronize, Handle)                                                                  \
  F(cuStreamWaitEvent, Handle, Handle, unsigned)                                                  \
  F(cuStreamDestroy_v2, Handle)                                                                   \
  F(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    Handle, void**, uintptr_t*)                                                                   \
  F(cuStreamBeginCapture_v2, Handle, int)                                                         \
  F(cuStreamEndCapture, Handle, Handle*)                                                          \
  F(cuGraphInstantiateWithFlags, Handle*, Handle, uint64_t)                                       \
  F(cuGraphLaunch, Handle, Handle)                                                                \
  F(cuGraphDestroy, Handle)                                                                       \
  F(cuGraphExecDestroy, Handle)                                                                   \
  F(cuEventCreate, Handle*, unsigned)                                                             \
  F(cuEventRecord, Handle, Handle)                                                                \
  F(cuEventElapsedTime, float*, Handle, Handle)                                                   \
  F(cuEventDestroy_v2, Handle)

#define TENON_DECLARE(name, ...) int (*name)(__VA_ARGS__);  // NOLINT(*-parentheses)
TENON_FOR_EACH_FUNCTION(TENON_DECLARE)

/// A batch holds each launch's shader, number of groups, and arguments.
using Batch = List<int64_t>;

struct Replay {
  Batch batch;
  /// Null until the batch comes a second time.
  Handle graph;
  int64_t last_use;
};

constexpr int kReplays = 256;
constexpr int64_t kLongestBatch = 1 << 16;

const Shader* shaders;
int device;
int ordinal;
Handle context;
Handle module;
Handle stream;
Handle events[2];
List<Handle> kernels;
Batch pending;
Replay replays[kReplays];
int64_t uses;

bool check(int status, const char* action) {
  const char* name = "an unknown error";
  if (status != 0) cuGetErrorName(status, &name);
  if (status != 0) fail("CUDA cannot %s: %s", action, name != nullptr ? name : "an unknown error");
  return status == 0;
}

/// Makes the CUDA context current while it lives, since the calling thread may have another.
struct Current {
  Current() { check(cuCtxPushCurrent_v2(context), "use its context"); }
  ~Current() {
    Handle own = nullptr;
    cuCtxPopCurrent_v2(&own);
  }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
};

bool load_library() {
  void* library = open_library("libcuda.so.1", "CUDA");
#define TENON_FIND(name, ...) &&find(library, #name, name)
  return library != nullptr TENON_FOR_EACH_FUNCTION(TENON_FIND);
}

/// A cubin loads only on its own generation, and PTX only if the driver is as new as its compiler.
void load_module(const DeviceProgram& program) {
  const Shader& images = program.shaders[0];
  int status = -1;
  for (const char* image = images.code; status != 0 && image < images.code + images.code_bytes;) {
    status = cuModuleLoadData(&module, image + sizeof(int64_t));
    image += sizeof(int64_t) + *reinterpret_cast<const int64_t*>(image);
  }
  if (!check(status, "load the kernels; compile for this GPU, as in cuda+sm_100")) return;
  for (int64_t i = 0; i < program.shader_count && !has_failed(); ++i) {
    Handle kernel = nullptr;
    if (shaders[i].threads > 0)
      check(cuModuleGetFunction(&kernel, module, shaders[i].name), "find a kernel");
    if (!kernels.add(kernel)) fail("out of memory");
  }
}

int64_t length_of(const int64_t* launch) {
  return 2 + shaders[launch[0]].addresses + shaders[launch[0]].words;
}

void launch_each(const Batch& batch) {
  enum Key : uint8_t { End, Arguments, Size };
  for (const int64_t* next = batch.begin(); next < batch.end() && !has_failed();) {
    const Shader& shader = shaders[next[0]];
    const size_t bytes = (shader.addresses + shader.words) * sizeof(int64_t);
    uintptr_t extra[] = {Arguments, reinterpret_cast<uintptr_t>(next + 2), Size,
                         reinterpret_cast<uintptr_t>(&bytes), End};
    check(cuLaunchKernel(kernels.items[next[0]], next[1], 1, 1, shader.threads, 1, 1, 0, stream,
                         nullptr, extra),
          "launch a kernel");
    next += length_of(next);
  }
}

void capture(Replay& replay) {
  constexpr int kThisThreadOnly = 1;
  Handle graph = nullptr;
  if (!check(cuStreamBeginCapture_v2(stream, kThisThreadOnly), "capture a graph")) return;
  launch_each(replay.batch);
  if (!check(cuStreamEndCapture(stream, &graph), "capture a graph")) return;
  if (!has_failed()) check(cuGraphInstantiateWithFlags(&replay.graph, graph, 0), "build a graph");
  cuGraphDestroy(graph);
}

void forget(Replay& replay) {
  if (replay.graph != nullptr) cuGraphExecDestroy(replay.graph);
  replay.batch.clear();
  replay.graph = nullptr;
}

/// Returns how many words of the pending launches `replay` can serve. A graph cannot be cut short,
/// and none is made from less than half of either batch.
int64_t usable_length(const Replay& replay) {
  int64_t length = 0;
  while (length < replay.batch.count && length < pending.count) {
    const int64_t* own = replay.batch.items + length;
    const int64_t* other = pending.items + length;
    if (*own != *other || memcmp(own, other, length_of(own) * sizeof(int64_t)) != 0) break;
    length += length_of(own);
  }
  if (replay.graph != nullptr) return length == replay.batch.count ? length : 0;
  return 2 * length >= replay.batch.count && 2 * length >= pending.count ? length : 0;
}

bool replay_start() {
  Replay* best = nullptr;
  int64_t longest = 0;
  for (Replay& replay : replays) {
    const int64_t length = usable_length(replay);
    if (length <= longest) continue;
    best = &replay;
    longest = length;
  }
  if (best == nullptr) return false;
  best->batch.count = longest;
  best->last_use = ++uses;
  if (best->graph == nullptr) capture(*best);
  if (!has_failed()) check(cuGraphLaunch(best->graph, stream), "launch a graph");
  pending.count -= longest;
  memmove(pending.items, pending.items + longest, pending.count * sizeof(int64_t));
  return true;
}

void launch_anew() {
  launch_each(pending);
  Replay* oldest = replays;
  for (Replay& replay : replays) {
    if (replay.last_use < oldest->last_use) oldest = &replay;
  }
  forget(*oldest);
  *oldest = {pending, nullptr, ++uses};
  pending = {};
}

void flush() {
  while (pending.count > 0) {
    if (!replay_start()) return launch_anew();
  }
}

void await_caller() {
  auto* const legacy_stream = reinterpret_cast<Handle>(1);  // NOLINT(*-int-to-ptr)
  const Current current;
  if (check(cuEventRecord(events[0], legacy_stream), "mark the default stream"))
    check(cuStreamWaitEvent(stream, events[0], 0), "follow the default stream");
}

void await_all() {
  const Current current;
  cuCtxSynchronize();
}

const char* call_region(TenonRegion function, TenonCall* call) {
  const Current current;
  flush();
  call->stream = stream;
  return has_failed() ? nullptr : function(call);
}

}  // namespace

const Cuda* cuda() {
  static constexpr Cuda kCuda{[] { return ordinal; }, await_caller, await_all, call_region};
  return &kCuda;
}

void survey(Choice& choice) {
  constexpr int kNoDevice = 100;
  if (!load_library()) return;
  if (const int status = cuInit(0); status == kNoDevice || !check(status, "start")) return;
  for (int number = 0, one = 0; cuDeviceGet(&one, number) == 0; ++number) {
    char name[256] = "";
    cuDeviceGetName(name, sizeof name, one);
    if (!choice.consider(name, 0)) continue;
    device = one;
    ordinal = number;
  }
}

void open(const DeviceProgram& program) {
  constexpr unsigned kIndependentStream = 1;
  shaders = program.shaders;
  if (!choose_device("CUDA") ||
      !check(cuDevicePrimaryCtxRetain(&context, device), "open the device"))
    return;
  const Current current;
  check(cuStreamCreate(&stream, kIndependentStream), "make a stream");
  for (Handle& event : events) check(cuEventCreate(&event, 0), "make a timer");
  if (program.shader_count > 0) load_module(program);
}

void close() {
  if (context == nullptr) return;
  {
    const Current current;
    for (Replay& replay : replays) forget(replay);
    for (Handle event : events) {
      if (event != nullptr) cuEventDestroy_v2(event);
    }
    if (module != nullptr) cuModuleUnload(module);
    if (stream != nullptr) cuStreamDestroy_v2(stream);
  }
  cuDevicePrimaryCtxRelease_v2(device);
  kernels.clear();
  pending.clear();
  context = module = stream = events[0] = events[1] = nullptr;
}

char* allocate(int64_t bytes) {
  const Current current;
  char* address = nullptr;
  return cuMemAlloc_v2(&address, bytes) == 0 ? address : nullptr;
}

void release(char* address) {
  const Current current;
  cuMemFree_v2(address);
}

void upload(char* target, const char* source, int64_t bytes) {
  const Current current;
  flush();
  // `cuMemcpyAsync` tells by the address whether an input is already on the device.
  check(cuMemcpyAsync(target, source, bytes, stream), "upload");
}

void download(char* target, const char* source, int64_t bytes) {
  // An output on the device was written in place.
  if (target == source) return;
  const Current current;
  flush();
  if (check(cuMemcpyDtoHAsync_v2(target, source, bytes, stream), "download")) wait();
}

void copy(char* target, const char* source, int64_t bytes) {
  const Current current;
  flush();
  check(cuMemcpyDtoDAsync_v2(target, source, bytes, stream), "copy");
}

void launch(int64_t shader, const int64_t* arguments, int64_t groups) {
  if (groups > INT32_MAX) return fail("the kernel %s has too many groups", shaders[shader].name);
  bool has_room = pending.add(shader) && pending.add(groups);
  for (int64_t i = 0; i < shaders[shader].addresses + shaders[shader].words; ++i)
    has_room = has_room && pending.add(arguments[i]);
  if (!has_room) {
    pending.clear();
    fail("out of memory");
  }
  if (pending.count > kLongestBatch) wait();
}

int64_t time_launch(int64_t shader, const int64_t* arguments, int64_t groups) {
  const Current current;
  flush();
  launch(shader, arguments, groups);
  cuEventRecord(events[0], stream);
  launch_each(pending);
  cuEventRecord(events[1], stream);
  pending.clear();
  wait();
  float milliseconds = 0;
  check(cuEventElapsedTime(&milliseconds, events[0], events[1]), "read a timer");
  return static_cast<int64_t>(milliseconds * 1e6F);
}

void wait() {
  if (stream == nullptr) return;
  const Current current;
  flush();
  check(cuStreamSynchronize(stream), "finish its work");
}

}  // namespace tenon::runtime::driver
