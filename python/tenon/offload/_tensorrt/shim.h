// Runs TensorRT's engines on Tenon's stream. It comes after `tenon/offload.h`. Each function that
// can fail returns null, or a message that lasts until the thread's next failure.

#include <NvInferRuntime.h>
#include <dlfcn.h>

#include <algorithm>
#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <mutex>
#include <new>

namespace {

/// TensorRT wants tensors at multiples of 256 bytes, and scratch memory at the device's texture
/// alignment, which is 512. Tenon promises neither.
constexpr int64_t kTensorAlignment = 256;
constexpr int64_t kScratchAlignment = 512;

/// The range that an engine was built for, and the size in this run.
struct Limit {
  const char* name;
  int64_t size;
  int64_t least;
  int64_t most;
};

struct Port {
  const char* name;
  void* data;
  int64_t element_bytes;
  nvinfer1::Dims shape;

  int64_t bytes() const {
    int64_t count = element_bytes;
    for (int axis = 0; axis < shape.nbDims; ++axis) count *= shape.d[axis];
    return count;
  }

  /// Whether TensorRT gets a copy in the workspace. Even an empty tensor needs an address.
  bool is_staged() const {
    return bytes() == 0 || reinterpret_cast<uintptr_t>(data) % kTensorAlignment != 0;
  }
};

using Ports = std::initializer_list<Port>;

thread_local char logged[512];
thread_local char message[1024];

class Logger final : public nvinfer1::ILogger {
  /// Keeps a call's first error, which is the cause of any others.
  void log(Severity severity, const char* text) noexcept override {
    if (severity <= Severity::kERROR && logged[0] == '\0')
      std::snprintf(logged, sizeof logged, "%s", text);
  }
};

const char* cannot(const char* action) {
  std::snprintf(message, sizeof message, "TensorRT cannot %s%s%s", action,
                logged[0] != '\0' ? ": " : "", logged);
  return message;
}

/// A region's engine. It holds the weights, so all of Tenon's contexts share it.
class SharedEngine {
 public:
  constexpr SharedEngine(const char* plan, size_t bytes) : plan_(plan), bytes_(bytes) {}

  /// Makes an execution context, which owns no scratch memory.
  const char* open(nvinfer1::IExecutionContext*& context) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (users_++ == 0) {
      runtime_ = nvinfer1::createInferRuntime(logger_);
      if (runtime_ != nullptr) engine_ = runtime_->deserializeCudaEngine(plan_, bytes_);
    }
    if (engine_ == nullptr) {
      leave();
      return cannot("load an engine, which needs the GPU and the TensorRT that it was built with");
    }
    context = engine_->createExecutionContext(
        nvinfer1::ExecutionContextAllocationStrategy::kUSER_MANAGED);
    if (context != nullptr) return nullptr;
    leave();
    return cannot("make an execution context");
  }

  void close(nvinfer1::IExecutionContext* context) {
    const std::lock_guard<std::mutex> lock(mutex_);
    delete context;
    leave();
  }

  int64_t scratch_bytes() const { return engine_->getDeviceMemorySizeV2(); }

 private:
  void leave() {
    if (--users_ > 0) return;
    delete engine_;
    delete runtime_;
    engine_ = nullptr;
    runtime_ = nullptr;
  }

  static inline Logger logger_;
  const char* plan_;
  size_t bytes_;
  std::mutex mutex_;
  int users_ = 0;
  nvinfer1::IRuntime* runtime_ = nullptr;
  nvinfer1::ICudaEngine* engine_ = nullptr;
};

/// What one of Tenon's contexts keeps for a region.
struct State {
  SharedEngine* engine;
  nvinfer1::IExecutionContext* context;
  /// The driver's `cuMemcpyDtoDAsync`.
  int (*copy)(void* target, const void* source, size_t bytes, void* stream);
};

void release(void* own) {
  const auto* state = static_cast<State*>(own);
  state->engine->close(state->context);
  delete state;
}

const char* open_state(TenonCall* call, SharedEngine& engine) {
  // Tenon has the driver open for as long as it has a device.
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (driver == nullptr) return "the CUDA driver is not loaded";
  State state{&engine, nullptr,
              reinterpret_cast<decltype(State::copy)>(dlsym(driver, "cuMemcpyDtoDAsync_v2"))};
  dlclose(driver);
  if (state.copy == nullptr) return "the CUDA driver has no cuMemcpyDtoDAsync_v2";
  if (const char* failure = engine.open(state.context)) return failure;
  call->state = new (std::nothrow) State(state);
  if (call->state == nullptr) {
    engine.close(state.context);
    return "out of memory";
  }
  call->release = release;
  return nullptr;
}

const char* check_limits(std::initializer_list<Limit> limits) {
  for (const Limit& limit : limits) {
    if (limit.least <= limit.size && limit.size <= limit.most) continue;
    std::snprintf(message, sizeof message,
                  "the size '%.200s' is %" PRId64 ", but its engine was built for %" PRId64
                  " to %" PRId64 ": compile with a wider range, as in 'tensorrt:NAME=LEAST..MOST'",
                  limit.name, limit.size, limit.least, limit.most);
    return message;
  }
  return nullptr;
}

/// TensorRT infers the outputs' shapes for itself, and would write past a smaller tensor.
const char* set_shapes(nvinfer1::IExecutionContext& context, Ports inputs, Ports outputs) {
  for (const Port& input : inputs) {
    if (!context.setInputShape(input.name, input.shape)) return cannot("take an input's shape");
  }
  for (const Port& output : outputs) {
    const nvinfer1::Dims own = context.getTensorShape(output.name);
    if (own.nbDims != output.shape.nbDims || !std::equal(own.d, own.d + own.nbDims, output.shape.d))
      return cannot("give an output its shape at these sizes");
  }
  return nullptr;
}

constexpr int64_t padded(int64_t bytes) {
  return (bytes / kScratchAlignment + 1) * kScratchAlignment;
}

int64_t staged_bytes(Ports ports) {
  int64_t total = 0;
  for (const Port& port : ports) total += port.is_staged() ? padded(port.bytes()) : 0;
  return total;
}

/// Calls `visit(port, address)` until it fails. Staged ports lie in order from `stage`.
template <typename Visit>
bool each_address(Ports ports, char* stage, const Visit& visit) {
  for (const Port& port : ports) {
    if (!visit(port, port.is_staged() ? stage : port.data)) return false;
    if (port.is_staged()) stage += padded(port.bytes());
  }
  return true;
}

const char* enqueue(TenonCall* call, const State& state, Ports inputs, Ports outputs) {
  const int64_t scratch_bytes = state.engine->scratch_bytes();
  const int64_t bytes = padded(scratch_bytes) + staged_bytes(inputs) + staged_bytes(outputs);
  auto* scratch = static_cast<char*>(call->workspace(call, bytes + kScratchAlignment));
  if (scratch == nullptr) return "out of memory";
  scratch += -reinterpret_cast<uintptr_t>(scratch) % kScratchAlignment;
  char* input_stage = scratch + padded(scratch_bytes);
  char* output_stage = input_stage + staged_bytes(inputs);

  const auto bind = [&](const Port& port, void* address) {
    return state.context->setTensorAddress(port.name, address);
  };
  const auto copy = [&](void* target, const void* source, int64_t count) {
    return target == source || count == 0 || state.copy(target, source, count, call->stream) == 0;
  };
  const auto copy_in = [&](const Port& x, void* own) { return copy(own, x.data, x.bytes()); };
  const auto copy_out = [&](const Port& x, void* own) { return copy(x.data, own, x.bytes()); };
  state.context->setDeviceMemoryV2(scratch, scratch_bytes);
  if (!each_address(inputs, input_stage, bind) || !each_address(outputs, output_stage, bind))
    return cannot("take a tensor's address");
  if (!each_address(inputs, input_stage, copy_in)) return "an input cannot be copied";
  if (!state.context->enqueueV3(static_cast<cudaStream_t>(call->stream))) return cannot("run");
  return each_address(outputs, output_stage, copy_out) ? nullptr : "an output cannot be copied";
}

const char* run(TenonCall* call, SharedEngine& engine, std::initializer_list<Limit> limits,
                Ports inputs, Ports outputs) {
  if (std::all_of(outputs.begin(), outputs.end(), [](const Port& x) { return x.bytes() == 0; }))
    return nullptr;
  logged[0] = '\0';
  if (const char* failure = check_limits(limits)) return failure;
  if (call->state == nullptr) {
    if (const char* failure = open_state(call, engine)) return failure;
  }
  const State& state = *static_cast<State*>(call->state);
  if (const char* failure = set_shapes(*state.context, inputs, outputs)) return failure;
  return enqueue(call, state, inputs, outputs);
}

}  // namespace
