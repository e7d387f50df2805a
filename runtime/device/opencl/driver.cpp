// OpenCL 1.2. An address has a buffer's number, counted from 1, in its high bits, and an offset in
// the low `kOffsetBits`.

#include "runtime/device/driver.h"

namespace tenon::runtime::driver {
namespace {

using Handle = void*;
using Status = int32_t;

#define TENON_FOR_EACH_FUNCTION(F)                                                                 \
  F(Status, clGetPlatformIDs, uint32_t, Handle*, uint32_t*)                                        \
  F(Status, clGetDeviceIDs, Handle, uint64_t, uint32_t, Handle*, uint32_t*)                        \
  F(Status, clGetDeviceInfo, Handle, uint32_t, size_t, void*, size_t*)                             \
  F(Handle, clCreateContext, void*, uint32_t, Handle*, void*, void*, Status*)                      \
  F(Handle, clCreateCommandQueue, Handle, Handle, uint64_t, Status*)                               \
  F(Handle, clCreateProgramWithSource, Handle, uint32_t, const char**, void*, Status*)             \
  F(Status, clBuildProgram, Handle, uint32_t, Handle*, const char*, void*, void*)                  \
  F(Status, clGetProgramBuildInfo, Handle, Handle, uint32_t, size_t, void*, size_t*)               \
  F(Handle, clCreateKernel, Handle, const char*, Status*)                                          \
  F(Status, clGetKernelWorkGroupInfo, Handle, Handle, uint32_t, size_t, void*, size_t*)            \
  F(Handle, clCreateBuffer, Handle, uint64_t, size_t, void*, Status*)                              \
  F(Status, clSetKernelArg, Handle, uint32_t, size_t, const void*)                                 \
  F(Status, clEnqueueNDRangeKernel, Handle, Handle, uint32_t, void*, size_t*, size_t*, uint32_t,   \
    void*, void*)                                                                                  \
  F(Status, clEnqueueWriteBuffer, Handle, Handle, uint32_t, size_t, size_t, const void*, uint32_t, \
    void*, void*)                                                                                  \
  F(Status, clEnqueueReadBuffer, Handle, Handle, uint32_t, size_t, size_t, void*, uint32_t, void*, \
    void*)                                                                                         \
  F(Status, clEnqueueCopyBuffer, Handle, Handle, Handle, size_t, size_t, size_t, uint32_t, void*,  \
    void*)                                                                                         \
  F(Status, clGetEventProfilingInfo, Handle, uint32_t, size_t, void*, size_t*)                     \
  F(Status, clReleaseEvent, Handle)                                                                \
  F(Status, clFinish, Handle)                                                                      \
  F(Status, clReleaseMemObject, Handle)                                                            \
  F(Status, clReleaseKernel, Handle)                                                               \
  F(Status, clReleaseProgram, Handle)                                                              \
  F(Status, clReleaseCommandQueue, Handle)                                                         \
  F(Status, clReleaseContext, Handle)

#define TENON_DECLARE(result, name, ...) result (*name)(__VA_ARGS__);  // NOLINT(*-parentheses)
TENON_FOR_EACH_FUNCTION(TENON_DECLARE)

enum Query : uint16_t {
  Type = 0x1000,
  MostThreads = 0x1004,
  MostAllocated = 0x1010,
  ArgumentBytes = 0x1017,
  FloatAbilities = 0x101B,
  SharedBytes = 0x1023,
  Name = 0x102B,
  BuildLog = 0x1183,
  MostThreadsOfAKernel = 0x11B0,
  Started = 0x1282,
  Ended = 0x1283,
};

constexpr int kOffsetBits = 40;
constexpr uint64_t kWithTimers = 2;

const Shader* shaders;
Handle device;
Handle context;
Handle queue;
Handle program;
List<Handle> kernels;
/// A buffer that has been released leaves a null.
List<Handle> buffers;

bool check(Status status, const char* action) {
  // A driver may allocate a buffer only when it is first used.
  constexpr Status kNoMemory = -4;
  if (status == kNoMemory) fail("OpenCL cannot %s: the GPU is out of memory", action);
  if (status != 0) fail("OpenCL cannot %s: error %d", action, status);
  return status == 0;
}

uint64_t query(Handle one, Query what) {
  uint64_t value = 0;
  clGetDeviceInfo(one, what, sizeof value, &value, nullptr);
  return value;
}

bool load_library() {
  void* library = open_library("libOpenCL.so.1", "OpenCL");
#define TENON_FIND(result, name, ...) &&find(library, #name, name)
  return library != nullptr TENON_FOR_EACH_FUNCTION(TENON_FIND);
}

/// An address takes two words: a buffer and an offset.
void check_arguments(const Shader& shader) {
  const uint64_t bytes = ((2 * shader.addresses) + shader.words) * sizeof(int64_t);
  const uint64_t most = query(device, ArgumentBytes);
  if (bytes <= most) return;
  fail("the kernel %s has %d bytes of arguments, but the OpenCL device takes %d", shader.name,
       static_cast<int>(bytes), static_cast<int>(most));
}

/// A kernel that needs many registers may get fewer threads than the device's own limit.
void check_group(const Shader& shader, Handle kernel) {
  size_t most = 0;
  const Status status =
      clGetKernelWorkGroupInfo(kernel, device, MostThreadsOfAKernel, sizeof most, &most, nullptr);
  if (!check(status, "examine a kernel") || static_cast<size_t>(shader.threads) <= most) return;
  fail("the kernel %s needs %d threads in a group, but the OpenCL device gives it %d", shader.name,
       static_cast<int>(shader.threads), static_cast<int>(most));
}

void build(const DeviceProgram& own) {
  constexpr uint64_t kDividesExactly = 1 << 7;
  Status status = 0;
  List<const char*> sources;
  for (int64_t i = 0; i < own.shader_count; ++i) sources.add(shaders[i].code);
  program = clCreateProgramWithSource(context, sources.count, sources.items, nullptr, &status);
  sources.clear();
  if (!check(status, "take the kernels")) return;
  const bool is_exact = (query(device, FloatAbilities) & kDividesExactly) != 0;
  const char* options = is_exact ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
  if (clBuildProgram(program, 1, &device, options, nullptr, nullptr) != 0) {
    static char log[1 << 16];
    clGetProgramBuildInfo(program, device, BuildLog, sizeof log, log, nullptr);
    fail("OpenCL cannot build the kernels: %s", log);
  }
  for (int64_t i = 0; i < own.shader_count && !has_failed(); ++i) {
    Handle kernel = clCreateKernel(program, shaders[i].name, &status);
    if (check(status, "make a kernel") && !kernels.add(kernel)) fail("out of memory");
    if (!has_failed()) check_group(shaders[i], kernel);
  }
}

Handle& buffer_of(const char* address) {
  return buffers.items[(reinterpret_cast<uintptr_t>(address) >> kOffsetBits) - 1];
}

size_t offset_of(const char* address) {
  return reinterpret_cast<uintptr_t>(address) & ((uintptr_t{1} << kOffsetBits) - 1);
}

void enqueue(int64_t shader, const int64_t* arguments, int64_t groups, Handle* event) {
  const Shader& own = shaders[shader];
  Handle kernel = kernels.items[shader];
  uint32_t next = 0;
  const auto pass = [&](const auto& word) {
    check(clSetKernelArg(kernel, next++, sizeof(int64_t), static_cast<const void*>(&word)),
          "pass an argument");
  };
  for (int64_t i = 0; i < own.addresses; ++i) {
    const char* address =
        reinterpret_cast<const char*>(arguments[i]);  // NOLINT(performance-no-int-to-ptr)
    pass(buffer_of(address));
    pass(offset_of(address));
  }
  for (int64_t i = 0; i < own.words; ++i) pass(arguments[own.addresses + i]);
  size_t threads = own.threads;
  size_t all = groups * threads;
  if (!has_failed())
    check(clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &all, &threads, 0, nullptr,
                                 static_cast<void*>(event)),
          "launch a kernel");
}

}  // namespace

void survey(Choice& choice) {
  constexpr uint32_t kMost = 16;
  constexpr uint64_t kAnyType = 0xFFFFFFFF;
  constexpr uint64_t kGpu = 4;
  if (!load_library()) return;
  Handle platforms[kMost] = {};
  clGetPlatformIDs(kMost, platforms, nullptr);
  for (Handle platform : platforms) {
    Handle devices[kMost] = {};
    if (platform != nullptr) clGetDeviceIDs(platform, kAnyType, kMost, devices, nullptr);
    for (Handle one : devices) {
      char name[256] = "";
      if (one == nullptr || clGetDeviceInfo(one, Name, sizeof name, name, nullptr) != 0) continue;
      if (choice.consider(name, (query(one, Type) & kGpu) != 0 ? 1 : 0)) device = one;
    }
  }
}

void open(const DeviceProgram& own) {
  shaders = own.shaders;
  if (!choose_device("OpenCL")) return;
  check_limits(own, static_cast<int64_t>(query(device, MostThreads)),
               static_cast<int64_t>(query(device, SharedBytes)));
  for (int64_t i = 0; i < own.shader_count; ++i) check_arguments(shaders[i]);
  Status status = 0;
  context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
  if (!check(status, "open the device")) return;
  queue = clCreateCommandQueue(context, device, kWithTimers, &status);
  if (check(status, "make a queue") && own.shader_count > 0 && !has_failed()) build(own);
}

void close() {
  for (Handle kernel : kernels) clReleaseKernel(kernel);
  kernels.clear();
  buffers.clear();
  if (program != nullptr) clReleaseProgram(program);
  if (queue != nullptr) clReleaseCommandQueue(queue);
  if (context != nullptr) clReleaseContext(context);
  program = queue = context = nullptr;
}

char* allocate(int64_t bytes) {
  constexpr uint64_t kReadWrite = 1;
  int64_t number = 0;
  while (number < buffers.count && buffers.items[number] != nullptr) ++number;
  if (static_cast<uint64_t>(bytes) > query(device, MostAllocated) ||
      (number == buffers.count && !buffers.add(nullptr)))
    return nullptr;
  buffers.items[number] = clCreateBuffer(context, kReadWrite, bytes, nullptr, nullptr);
  if (buffers.items[number] == nullptr) return nullptr;
  return reinterpret_cast<char*>((number + 1) << kOffsetBits);  // NOLINT(performance-no-int-to-ptr)
}

void release(char* address) {
  clReleaseMemObject(buffer_of(address));
  buffer_of(address) = nullptr;
}

/// The source lasts for the whole run, so this need not wait.
void upload(char* target, const char* source, int64_t bytes) {
  check(clEnqueueWriteBuffer(queue, buffer_of(target), 0, offset_of(target), bytes, source, 0,
                             nullptr, nullptr),
        "upload");
}

void download(char* target, const char* source, int64_t bytes) {
  check(clEnqueueReadBuffer(queue, buffer_of(source), 0, offset_of(source), bytes, target, 0,
                            nullptr, nullptr),
        "download");
}

void copy(char* target, const char* source, int64_t bytes) {
  check(clEnqueueCopyBuffer(queue, buffer_of(source), buffer_of(target), offset_of(source),
                            offset_of(target), bytes, 0, nullptr, nullptr),
        "copy");
}

void launch(int64_t shader, const int64_t* arguments, int64_t groups) {
  enqueue(shader, arguments, groups, nullptr);
}

int64_t time_launch(int64_t shader, const int64_t* arguments, int64_t groups) {
  Handle event = nullptr;
  enqueue(shader, arguments, groups, &event);
  if (event == nullptr) return 0;
  wait();
  int64_t start = 0;
  int64_t end = 0;
  clGetEventProfilingInfo(event, Started, sizeof start, &start, nullptr);
  clGetEventProfilingInfo(event, Ended, sizeof end, &end, nullptr);
  clReleaseEvent(event);
  return end - start;
}

void wait() {
  if (queue != nullptr) check(clFinish(queue), "finish its work");
}

const Cuda* cuda() { return nullptr; }

bool has_flat_addresses() { return false; }

}  // namespace tenon::runtime::driver
