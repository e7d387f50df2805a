// Stands in for TensorRT's header, with only what the shim calls. `library.cpp` defines it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#define NV_TENSORRT_MAJOR 11
#define NV_TENSORRT_MINOR 1

#pragma GCC visibility push(default)
namespace nvinfer1 {

struct Dims {
  int32_t nbDims;
  int64_t d[8];
};

struct ILogger {
  enum class Severity { kINTERNAL_ERROR, kERROR, kWARNING };
  virtual void log(Severity severity, const char* text) noexcept = 0;
  virtual ~ILogger() = default;
};

enum class ExecutionContextAllocationStrategy { kSTATIC, kUSER_MANAGED };

class ICudaEngine;
class IRuntime;

class IExecutionContext {
 public:
  ~IExecutionContext();
  bool setInputShape(const char* name, const Dims& shape);
  Dims getTensorShape(const char* name) const;
  bool setTensorAddress(const char* name, void* address);
  void setDeviceMemoryV2(void* memory, int64_t bytes);
  bool enqueueV3(cudaStream_t stream);

 private:
  friend ICudaEngine;
  ICudaEngine* engine_ = nullptr;
  std::map<std::string, std::string> shapes_;
  std::map<std::string, std::string> addresses_;
  void* memory_ = nullptr;
};

class ICudaEngine {
 public:
  ~ICudaEngine();
  IExecutionContext* createExecutionContext(ExecutionContextAllocationStrategy strategy);
  int64_t getDeviceMemorySizeV2() const;

 private:
  friend IRuntime;
  friend IExecutionContext;
  IRuntime* runtime_ = nullptr;
  /// The engine, as an expression in Python.
  std::string python_;
  int contexts_ = 0;
};

class IRuntime {
 public:
  explicit IRuntime(ILogger& logger) : logger_(&logger) {}
  ~IRuntime();
  ICudaEngine* deserializeCudaEngine(const void* plan, size_t bytes);

 private:
  friend ICudaEngine;
  ILogger* logger_;
  int engines_ = 0;
};

IRuntime* createInferRuntime(ILogger& logger);

}  // namespace nvinfer1
#pragma GCC visibility pop
