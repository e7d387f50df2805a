// Stands in for libcuda. It logs each call to $MOCK_LOG, and ends the process on a misuse. Kernels
// come from the library $MOCK_KERNELS, which is their source built after `mock_kernels.h`.

#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

namespace {

using Work = std::vector<std::function<void()>>;

thread_local int current = 0;
/// Nothing happens until the stream is waited for.
Work stream;
Work* capture = nullptr;

int setting(const char* name, int usual) {
  const char* value = std::getenv(name);
  return value != nullptr ? static_cast<int>(std::strtol(value, nullptr, 10)) : usual;
}

int note(const std::string& call, bool needs_context = true) {
  if (needs_context && current == 0) std::abort();
  if (FILE* log = std::fopen(std::getenv("MOCK_LOG"), "a")) {
    std::fprintf(log, "%s\n", call.c_str());
    std::fclose(log);
  }
  return 0;
}

int enqueue(const std::string& call, const std::function<void()>& work) {
  (capture != nullptr ? *capture : stream).push_back(work);
  return note(call);
}

int copy(const char* call, void* target, const void* source, size_t bytes) {
  return enqueue(call, [=] { std::memcpy(target, source, bytes); });
}

void* kernels() { return dlopen(std::getenv("MOCK_KERNELS"), RTLD_NOW); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-named-parameter,misc-use-internal-linkage)
extern "C" {

int cuInit(unsigned) { return setting("MOCK_DEVICES", 1) > 0 ? note("init", false) : 100; }
int cuGetErrorName(int, const char** name) { return *name = "CUDA_ERROR_MOCK", 0; }
int cuDeviceGet(int* device, int number) {
  return (*device = number) < setting("MOCK_DEVICES", 1) ? 0 : 101;
}
int cuDeviceGetName(char* name, int size, int device) {
  return std::snprintf(name, size, "Mock %d", device), 0;
}
int cuDevicePrimaryCtxRetain(void** context, int device) {
  return *context = &stream, note("retain " + std::to_string(device), false);
}
int cuDevicePrimaryCtxRelease_v2(int) { return note("release", false); }
int cuCtxPushCurrent_v2(void*) { return ++current, 0; }
int cuCtxPopCurrent_v2(void**) { return --current, 0; }
int cuCtxSynchronize() { return note("wait for all"); }

/// A cubin has its architecture in its flags.
int cuModuleLoadData(void** module, const unsigned char* image) {
  const bool is_cubin = image[0] == 0x7f;
  const int own = setting("MOCK_ARCHITECTURE", 90);
  *module = &stream;
  note(is_cubin ? "load sm_" + std::to_string(image[49]) : "load ptx");
  return (is_cubin ? image[49] == own : own >= 90) ? 0 : 209;
}

int cuModuleGetFunction(void** function, void*, const char* name) {
  return (*function = dlsym(kernels(), name)) != nullptr ? 0 : 500;
}
int cuModuleUnload(void*) { return note("unload"); }

int cuMemAlloc_v2(void** address, size_t bytes) {
  if (bytes == 0 || capture != nullptr) std::abort();
  if (bytes > static_cast<size_t>(setting("MOCK_MEMORY", INT32_MAX))) return 2;
  *address = std::memset(std::malloc(bytes), 0xff, bytes);
  return note("allocate");
}

int cuMemFree_v2(void* address) {
  if (!stream.empty()) std::abort();
  std::free(address);
  return note("free");
}

int cuMemcpyAsync(void* target, const void* source, size_t bytes, void*) {
  return copy("upload", target, source, bytes);
}
int cuMemcpyDtoHAsync_v2(void* target, const void* source, size_t bytes, void*) {
  return copy("download", target, source, bytes);
}
int cuMemcpyDtoDAsync_v2(void* target, const void* source, size_t bytes, void*) {
  return copy("copy", target, source, bytes);
}
int cuStreamCreate(void** own, unsigned) { return *own = &stream, note("stream"); }
int cuStreamDestroy_v2(void*) { return note("end stream"); }

int cuStreamSynchronize(void*) {
  if (capture != nullptr) std::abort();
  for (const auto& work : stream) work();
  if (!stream.empty()) note("wait");
  stream.clear();
  return 0;
}

int cuLaunchKernel(void* kernel, unsigned groups, unsigned y, unsigned z, unsigned threads,
                   unsigned down, unsigned deep, unsigned shared, void*, void** list,
                   void** extra) {
  if (groups == 0 || y * z * down * deep != 1 || shared != 0 || list != nullptr ||
      extra[4] != nullptr)
    std::abort();
  const auto* first = static_cast<const int64_t*>(extra[1]);
  const std::vector words(first, first + (*static_cast<const size_t*>(extra[3]) / sizeof(int64_t)));
  auto* run = reinterpret_cast<void (*)(void*, unsigned, unsigned, const int64_t*, size_t)>(
      dlsym(kernels(), "mock_launch"));
  return enqueue("launch", [=] { run(kernel, groups, threads, words.data(), words.size()); });
}

int cuStreamBeginCapture_v2(void*, int) { return capture = new Work, note("capture"); }
int cuStreamEndCapture(void*, Work** graph) { return *graph = capture, capture = nullptr, 0; }
int cuGraphInstantiateWithFlags(Work** own, const Work* graph, uint64_t) {
  return *own = new Work(*graph), 0;
}
int cuGraphDestroy(const Work* graph) { return delete graph, 0; }
int cuGraphExecDestroy(const Work* graph) { return delete graph, note("end graph"); }

int cuGraphLaunch(const Work* graph, void*) {
  stream.insert(stream.end(), graph->begin(), graph->end());
  return note("replay");
}

int cuEventCreate(void** event, unsigned) { return *event = &stream, 0; }
int cuEventRecord(void*, void* where) {
  return where == &stream ? 0 : note("mark " + std::to_string(reinterpret_cast<intptr_t>(where)));
}
int cuStreamWaitEvent(void* own, void*, unsigned) { return own == &stream ? note("follow") : 400; }

/// For a region's stand-in.
void mock_enqueue(void* own, const std::function<void()>& work) {
  if (own != &stream || capture != nullptr) std::abort();
  enqueue("region", work);
}
int cuEventElapsedTime(float* milliseconds, void*, void*) { return *milliseconds = 0.25F, 0; }
int cuEventDestroy_v2(void*) { return 0; }
}
// NOLINTEND(readability-identifier-naming,readability-named-parameter,misc-use-internal-linkage)
