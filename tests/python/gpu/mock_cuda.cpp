// Stands in for libcuda, by CUDA's documented rules. It logs each call to $MOCK_LOG, and ends the
// process on a misuse. Kernels are their source built after `mock_kernels.h`: the library
// $MOCK_KERNELS or, for an image from `mock_nvrtc.cpp`, what the command $MOCK_BUILD makes of it.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

namespace {

enum Status : uint16_t {
  InvalidValue = 1,
  OutOfMemory = 2,
  NotInitialized = 3,
  NoDevice = 100,
  InvalidDevice = 101,
  NoBinary = 209,
  UnsupportedPtx = 222,
  NotFound = 500,
  CaptureInvalidated = 901,
};

using Task = std::function<void()>;

struct Function {
  void* kernel;
  void (*run)(void* kernel, unsigned groups, unsigned threads, const int64_t* words, size_t count);
};

struct Launch {
  const Function* function;
  unsigned groups[3];
  unsigned threads[3];
  unsigned shared_bytes;
  void** arguments;
  void** extra;
};

struct Node {
  const Function* function;
  Task task;
};

/// The nodes, in the order in which they run.
using Graph = std::list<Node>;

struct Executable {
  const Graph* origin;
  std::vector<Task> tasks;
};

thread_local int current = 0;
int retained = 0;
/// The process that called `cuInit`. A child that it forks cannot use CUDA.
pid_t owner = 0;
/// Nothing happens until the stream is waited for.
std::vector<Task> stream;
std::map<const char*, size_t> pinned;
std::list<Function> functions;
std::list<Graph> graphs;

int setting(const char* name, int usual) {
  const char* value = std::getenv(name);
  return value != nullptr ? static_cast<int>(std::strtol(value, nullptr, 10)) : usual;
}

int architecture() { return setting("MOCK_ARCHITECTURE", 90); }
int version() { return setting("MOCK_VERSION", 13000); }

int note(const std::string& call, bool needs_context = true) {
  if (needs_context && (current == 0 || retained == 0)) std::abort();
  if (FILE* log = std::fopen(std::getenv("MOCK_LOG"), "a")) {
    std::fprintf(log, "%s\n", call.c_str());
    std::fclose(log);
  }
  return 0;
}

int enqueue(const std::string& call, const Task& task) {
  stream.push_back(task);
  return note(call);
}

int finish(const char* call) {
  for (const Task& task : stream) task();
  stream.clear();
  return note(call);
}

int copy(const char* call, void* target, const void* source, size_t bytes) {
  return enqueue(call, [=] { std::memcpy(target, source, bytes); });
}

bool is_pinned(const void* address) {
  return std::ranges::any_of(pinned, [&](const auto& block) {
    return address >= block.first && address < block.first + block.second;
  });
}

/// The arguments are copied at once.
Task task_of(const Launch& launch) {
  const auto& [function, groups, threads, shared_bytes, arguments, extra] = launch;
  if (groups[0] == 0 || groups[1] * groups[2] * threads[1] * threads[2] != 1 || shared_bytes != 0 ||
      arguments != nullptr || extra[4] != nullptr)
    std::abort();
  const auto* first = static_cast<const int64_t*>(extra[1]);
  const std::vector words(first, first + (*static_cast<const size_t*>(extra[3]) / sizeof(int64_t)));
  return [=] {
    launch.function->run(launch.function->kernel, launch.groups[0], launch.threads[0], words.data(),
                         words.size());
  };
}

/// A cubin runs on later GPUs of its generation, except on Orin.
int load_cubin(int own) {
  constexpr int kOrin = 87;
  note("load sm_" + std::to_string(own));
  const bool is_later = own / 10 == architecture() / 10 && own < architecture();
  return own == architecture() || (is_later && architecture() != kOrin) ? 0 : NoBinary;
}

/// CUDA 13.0 knows PTX up to 9.0.
int load_ptx(const char* text) {
  char* rest = nullptr;
  const auto number = [&](const char* start) { return std::strtol(start, &rest, 10); };
  const long major = number(std::strstr(text, "\n.version ") + std::strlen("\n.version "));
  const long minor = number(rest + 1);
  const long own = number(std::strstr(text, "\n.target sm_") + std::strlen("\n.target sm_"));
  if (((major + 4) * 1000) + (minor * 10) > version()) return UnsupportedPtx;
  note("load compute_" + std::to_string(own));
  return own <= architecture() ? 0 : NoBinary;
}

void* build(const char* source) {
  char path[] = "/tmp/tenon-mock-XXXXXX";
  close(mkstemp(path));
  // NOLINTNEXTLINE(bugprone-command-processor): the test gives the command.
  FILE* compiler = popen((std::string(std::getenv("MOCK_BUILD")) + " -o " + path).c_str(), "w");
  std::fputs(source, compiler);
  if (pclose(compiler) != 0) std::abort();
  void* library = dlopen(path, RTLD_NOW);
  unlink(path);
  return library;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-named-parameter,misc-use-internal-linkage)
extern "C" {

int cuInit(unsigned) {
  if (owner != 0 && owner != getpid()) return NotInitialized;
  owner = getpid();
  return setting("MOCK_DEVICES", 1) > 0 ? note("init", false) : NoDevice;
}

int cuGetErrorName(int, const char** name) { return *name = "CUDA_ERROR_MOCK", 0; }
int cuDriverGetVersion(int* own) { return *own = version(), 0; }
int cuDeviceGet(int* device, int number) {
  return (*device = number) < setting("MOCK_DEVICES", 1) ? 0 : InvalidDevice;
}
int cuDeviceGetName(char* name, int size, int device) {
  return std::snprintf(name, size, "Mock %d", device), 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int) {
  if (attribute != 75 && attribute != 76) return InvalidValue;
  return *value = attribute == 75 ? architecture() / 10 : architecture() % 10, 0;
}
int cuDevicePrimaryCtxRetain(void** context, int device) {
  ++retained;
  return *context = &stream, note("retain " + std::to_string(device), false);
}
int cuDevicePrimaryCtxRelease_v2(int) { return --retained, note("release", false); }
int cuCtxPushCurrent_v2(void*) { return ++current, 0; }
int cuCtxPopCurrent_v2(void**) { return --current, 0; }
int cuCtxSynchronize() { return finish("wait for all"); }

/// A cubin has its architecture in its flags. A mock one has source after its header.
int cuModuleLoadData(void** module, const char* image) {
  const int status =
      image[0] == 0x7f ? load_cubin(static_cast<unsigned char>(image[49])) : load_ptx(image);
  if (status != 0) return status;
  *module = image[1] == 'M' ? build(image + 64) : dlopen(std::getenv("MOCK_KERNELS"), RTLD_NOW);
  return 0;
}

int cuModuleGetFunction(Function** function, void* module, const char* name) {
  *function = &functions.emplace_back(
      dlsym(module, name), reinterpret_cast<decltype(Function::run)>(dlsym(module, "mock_launch")));
  return (*function)->kernel != nullptr ? 0 : NotFound;
}
int cuModuleUnload(void*) { return note("unload"); }

int cuMemAlloc_v2(void** address, size_t bytes) {
  if (bytes == 0) std::abort();
  if (bytes > static_cast<size_t>(setting("MOCK_MEMORY", INT32_MAX))) return OutOfMemory;
  *address = std::memset(std::aligned_alloc(256, (bytes + 255) / 256 * 256), 0xff, bytes);
  return note("allocate");
}

int cuMemFree_v2(void* address) {
  if (!stream.empty()) std::abort();
  std::free(address);
  return note("free");
}

int cuMemHostAlloc(char** address, size_t bytes, unsigned) {
  pinned[*address = static_cast<char*>(std::malloc(bytes))] = bytes;
  return note("pin");
}

int cuMemFreeHost(char* address) {
  if (!stream.empty() || pinned.erase(address) != 1) std::abort();
  std::free(address);
  return note("unpin");
}

int cuMemcpyHtoDAsync_v2(void* target, const void* source, size_t bytes, void*) {
  return copy("upload", target, source, bytes);
}
/// A copy to memory that is not pinned returns only once it is done.
int cuMemcpyDtoHAsync_v2(void* target, const void* source, size_t bytes, void*) {
  copy("download", target, source, bytes);
  return is_pinned(target) ? 0 : finish("wait");
}
int cuMemcpyDtoDAsync_v2(void* target, const void* source, size_t bytes, void*) {
  return copy("copy", target, source, bytes);
}
int cuStreamCreate(void** own, unsigned) { return *own = &stream, note("stream"); }
int cuStreamDestroy_v2(void*) { return note("end stream"); }
int cuStreamSynchronize(void*) { return finish("wait"); }

int cuLaunchKernel(const Function* function, unsigned groups, unsigned y, unsigned z,
                   unsigned threads, unsigned down, unsigned deep, unsigned shared, void*,
                   void** list, void** extra) {
  return enqueue("launch",
                 task_of({function, {groups, y, z}, {threads, down, deep}, shared, list, extra}));
}

/// Any thread's wait for the whole device spoils a capture. Here one has always come in between.
int cuStreamBeginCapture_v2(void*, int) { return note("capture"); }
int cuStreamEndCapture(void*, void**) { return CaptureInvalidated; }

int cuGraphCreate(Graph** graph, unsigned) {
  return *graph = &graphs.emplace_back(), note("graph");
}

/// A node runs as early as its dependency lets it.
int cuGraphAddKernelNode_v2(const Node** node, Graph* graph, const Node* const* dependencies,
                            size_t count, const Launch* launch) {
  auto place = graph->begin();
  while (count > 0 && &*place++ != dependencies[count - 1]) {
  }
  *node = &*graph->insert(place, {launch->function, task_of(*launch)});
  return 0;
}

int cuGraphInstantiateWithFlags(Executable** own, const Graph* graph, uint64_t) {
  *own = new Executable{graph, {}};
  for (const Node& node : *graph) (*own)->tasks.push_back(node.task);
  return 0;
}

/// The node must still be in the graph that was instantiated.
int cuGraphExecKernelNodeSetParams_v2(Executable* own, const Node* node, const Launch* launch) {
  auto task = own->tasks.begin();
  for (const Node& one : *own->origin) {
    if (&one == node && one.function == launch->function)
      return *task = task_of(*launch), note("update");
    ++task;
  }
  return InvalidValue;
}

int cuGraphDestroy(Graph* graph) { return graph->clear(), 0; }
int cuGraphExecDestroy(const Executable* own) { return delete own, note("end graph"); }

int cuGraphLaunch(const Executable* own, void*) {
  stream.insert(stream.end(), own->tasks.begin(), own->tasks.end());
  return note("replay");
}

int cuEventCreate(void** event, unsigned) { return *event = &stream, 0; }
int cuEventRecord(void*, void* where) {
  return where == &stream ? 0 : note("mark " + std::to_string(reinterpret_cast<intptr_t>(where)));
}
int cuStreamWaitEvent(void* own, void*, unsigned) { return own == &stream ? note("follow") : 400; }

/// For a region's stand-in.
void mock_enqueue(void* own, const std::function<void()>& work) {
  if (own != &stream) std::abort();
  enqueue("region", work);
}
int cuEventElapsedTime(float* milliseconds, void*, void*) { return *milliseconds = 0.25F, 0; }
int cuEventDestroy_v2(void*) { return 0; }
}
// NOLINTEND(readability-identifier-naming,readability-named-parameter,misc-use-internal-linkage)
