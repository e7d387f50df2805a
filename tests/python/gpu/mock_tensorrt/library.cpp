// Stands in for libnvinfer, on the mock driver's stream. It logs to $MOCK_LOG, and ends the process
// on a misuse. The process is Python, so `tensorrt/plan.py` does the arithmetic.

#include <NvInferRuntime.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>

namespace nvinfer1 {
namespace {

constexpr int64_t kScratchBytes = 3000;

void require(bool condition) {
  if (!condition) std::abort();
}

void note(const char* event) {
  FILE* log = std::fopen(std::getenv("MOCK_LOG"), "a");
  std::fprintf(log, "%s\n", event);
  std::fclose(log);
}

template <typename Function>
Function* find(const char* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(library, RTLD_NOW), name));
}

bool run_python(const std::string& statement) {
  const int state = find<int()>(nullptr, "PyGILState_Ensure")();
  const int status = find<int(const char*)>(nullptr, "PyRun_SimpleString")(statement.c_str());
  find<void(int)>(nullptr, "PyGILState_Release")(state);
  return status == 0;
}

std::string number(const void* address) {
  return std::to_string(reinterpret_cast<uintptr_t>(address));
}

std::string dictionary(const std::map<std::string, std::string>& entries) {
  std::string text = "{";
  for (const auto& [key, value] : entries) text += "'" + key + "': " + value + ", ";
  return text + "}";
}

}  // namespace

IRuntime* createInferRuntime(ILogger& logger) { return new IRuntime(logger); }

IRuntime::~IRuntime() { require(engines_ == 0); }

ICudaEngine* IRuntime::deserializeCudaEngine(const void* plan, size_t bytes) {
  if (std::getenv("MOCK_OTHER_GPU") != nullptr) {
    logger_->log(ILogger::Severity::kERROR, "the plan is for another GPU");
    return nullptr;
  }
  auto* engine = new ICudaEngine;
  engine->runtime_ = this;
  engine->python_ =
      "__import__('tensorrt').plan.load(" + number(plan) + ", " + std::to_string(bytes) + ")";
  ++engines_;
  note("load engine");
  return engine;
}

ICudaEngine::~ICudaEngine() {
  require(contexts_ == 0);
  --runtime_->engines_;
  note("end engine");
}

IExecutionContext* ICudaEngine::createExecutionContext(
    ExecutionContextAllocationStrategy strategy) {
  require(strategy == ExecutionContextAllocationStrategy::kUSER_MANAGED);
  auto* context = new IExecutionContext;
  context->engine_ = this;
  ++contexts_;
  return context;
}

int64_t ICudaEngine::getDeviceMemorySizeV2() const { return kScratchBytes; }

IExecutionContext::~IExecutionContext() { --engine_->contexts_; }

bool IExecutionContext::setInputShape(const char* name, const Dims& shape) {
  std::string& text = shapes_[name] = "(";
  for (int axis = 0; axis < shape.nbDims; ++axis) text += std::to_string(shape.d[axis]) + ",";
  text += ")";
  return run_python(engine_->python_ + ".check_shape('" + name + "', " + text + ")");
}

Dims IExecutionContext::getTensorShape(const char* name) const {
  Dims shape{-1, {}};
  run_python(engine_->python_ + ".write_shape(" + dictionary(shapes_) + ", '" + name + "', " +
             number(&shape) + ")");
  return shape;
}

bool IExecutionContext::setTensorAddress(const char* name, void* address) {
  require(address != nullptr && reinterpret_cast<uintptr_t>(address) % 256 == 0);
  addresses_[name] = number(address);
  return true;
}

void IExecutionContext::setDeviceMemoryV2(void* memory, int64_t bytes) {
  require(reinterpret_cast<uintptr_t>(memory) % 512 == 0 && bytes >= kScratchBytes);
  memory_ = memory;
}

bool IExecutionContext::enqueueV3(cudaStream_t stream) {
  require(memory_ != nullptr);
  const std::string statement =
      engine_->python_ + ".run(" + dictionary(shapes_) + ", " + dictionary(addresses_) + ")";
  // Scratch memory is overwritten before and after, so that a tensor which overlaps it shows.
  find<void(void*, const std::function<void()>&)>("libcuda.so.1", "mock_enqueue")(
      stream, [statement, memory = memory_] {
        std::memset(memory, 0xff, kScratchBytes);
        require(run_python(statement));
        std::memset(memory, 0xff, kScratchBytes);
      });
  return true;
}

}  // namespace nvinfer1
