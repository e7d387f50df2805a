// CUDA's stream and memory. Launches are batched until something else needs the stream. Transfers
// pass through pinned memory if they fit it, since a copy to any other memory waits for the stream.

#include "runtime/device/cuda/api.h"

namespace tenon::runtime::driver {
namespace {

constexpr int64_t kLongestBatch = 1 << 16;
constexpr int64_t kPinnedBytes = int64_t{8} << 20;

int device;
int ordinal;
Handle context;
Handle stream;
Handle events[2];
Kernels kernels;
Batch pending;
/// Whether the stream has been given work since it was last waited for.
bool is_busy;
char* pinned;
int64_t staged;
Arrivals arrivals;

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

/// Puts the pending launches on the stream, and returns it for the work that follows them.
Handle flushed_stream() {
  if (pending.count > 0 && !has_failed()) submit(kernels, pending, stream);
  pending.clear();
  is_busy = true;
  return stream;
}

/// Returns pinned memory that lasts until the next wait, or null.
char* stage(int64_t bytes) {
  if (pinned == nullptr || bytes > kPinnedBytes / 2) return nullptr;
  if (staged + bytes > kPinnedBytes) wait();
  char* room = pinned + staged;
  staged += (bytes + 15) / 16 * 16;
  return room;
}

void await_caller() {
  auto* const legacy_stream = reinterpret_cast<Handle>(1);  // NOLINT(*-int-to-ptr)
  const Current current;
  if (check(cuEventRecord(events[0], legacy_stream), "mark the default stream"))
    check(cuStreamWaitEvent(stream, events[0], 0), "follow the default stream");
}

void await_all() {
  const Current current;
  check(cuCtxSynchronize(), "wait for the device");
}

const char* call_region(TenonRegion function, TenonCall* call) {
  const Current current;
  call->stream = flushed_stream();
  return has_failed() ? nullptr : function(call);
}

void release_region(const TenonCall& call) {
  const Current current;
  call.release(call.state);
}

/// Copies the elements along the axes from `axis` on, and returns the copy's end.
char* gather_from(char* target, const char* source, const DLTensor& tensor, int axis) {
  const int64_t element = tensor.dtype.bits / 8;
  if (tensor.ndim - axis > kGatherAxes) {
    for (int64_t i = 0; i < tensor.shape[axis]; ++i)
      target = gather_from(target, source + (i * tensor.strides[axis] * element), tensor, axis + 1);
    return target;
  }
  int64_t arguments[2 + kGatherWords] = {reinterpret_cast<int64_t>(target),
                                         reinterpret_cast<int64_t>(source), 1, element};
  int64_t& count = arguments[2];
  for (int i = 0; i < kGatherAxes; ++i) {
    const int own = tensor.ndim - 1 - i;
    count *= arguments[4 + (2 * i)] = own >= axis ? tensor.shape[own] : 1;
    arguments[5 + (2 * i)] = own >= axis ? tensor.strides[own] * element : 0;
  }
  launch(kernels.functions.count - 1, arguments, (count + kGatherThreads - 1) / kGatherThreads);
  return target + (count * element);
}

void gather(char* target, const char* source, const DLTensor& tensor) {
  gather_from(target, source, tensor, 0);
}

}  // namespace

const Cuda* cuda() {
  static constexpr Cuda kCuda{[] { return ordinal; }, await_caller, await_all, gather, call_region,
                              release_region};
  return &kCuda;
}

bool has_flat_addresses() { return true; }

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
  if (!choose_device("CUDA") ||
      !check(cuDevicePrimaryCtxRetain(&context, device), "open the device"))
    return;
  const Current current;
  check(cuStreamCreate(&stream, kIndependentStream), "make a stream");
  for (Handle& event : events) check(cuEventCreate(&event, 0), "make a timer");
  if (cuMemHostAlloc(&pinned, kPinnedBytes, 0) != 0) pinned = nullptr;
  kernels.load(program, device);
}

void close() {
  if (context == nullptr) return;
  {
    const Current current;
    forget_graphs();
    for (Handle event : events) {
      if (event != nullptr) cuEventDestroy_v2(event);
    }
    kernels.unload();
    if (pinned != nullptr) cuMemFreeHost(pinned);
    if (stream != nullptr) cuStreamDestroy_v2(stream);
  }
  cuDevicePrimaryCtxRelease_v2(device);
  pinned = nullptr;
  context = stream = events[0] = events[1] = nullptr;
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
  if (char* room = stage(bytes)) source = static_cast<char*>(memcpy(room, source, bytes));
  check(cuMemcpyHtoDAsync_v2(target, source, bytes, flushed_stream()), "upload");
}

void download(char* target, const char* source, int64_t bytes) {
  const Current current;
  char* room = stage(bytes);
  if (room != nullptr) arrivals.expect(target, room, bytes);
  check(cuMemcpyDtoHAsync_v2(room != nullptr ? room : target, source, bytes, flushed_stream()),
        "download");
}

void copy(char* target, const char* source, int64_t bytes) {
  const Current current;
  check(cuMemcpyDtoDAsync_v2(target, source, bytes, flushed_stream()), "copy");
}

void launch(int64_t shader, const int64_t* arguments, int64_t groups) {
  const Shader& own = kernels.shaders[shader];
  if (groups > INT32_MAX) return fail("the kernel %s has too many groups", own.name);
  bool has_room = pending.add(shader) && pending.add(groups);
  for (int64_t i = 0; i < own.addresses + own.words; ++i)
    has_room = has_room && pending.add(arguments[i]);
  if (!has_room) fail("out of memory");
  if (pending.count > kLongestBatch) wait();
}

int64_t time_launch(int64_t shader, const int64_t* arguments, int64_t groups) {
  const Current current;
  cuEventRecord(events[0], flushed_stream());
  launch(shader, arguments, groups);
  launch_each(kernels, pending, stream);
  cuEventRecord(events[1], stream);
  pending.clear();
  wait();
  float milliseconds = 0;
  check(cuEventElapsedTime(&milliseconds, events[0], events[1]), "read a timer");
  return static_cast<int64_t>(milliseconds * 1e6F);
}

void wait() {
  if (!is_busy && pending.count == 0) return;
  const Current current;
  check(cuStreamSynchronize(flushed_stream()), "finish its work");
  is_busy = false;
  staged = 0;
  arrivals.deliver();
}

}  // namespace tenon::runtime::driver
