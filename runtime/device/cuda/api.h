#pragma once

// CUDA's driver API, from version 12.0.

#include "runtime/device/driver.h"

namespace tenon::runtime::driver {

using Handle = void*;

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
struct KernelNode {
  Handle function;
  unsigned groups[3];
  unsigned threads[3];
  unsigned shared_bytes;
  void** arguments;
  const uintptr_t* extra;
  Handle kernel;
  Handle context;
};

// Where a name ends in `_v2`, the one without that suffix is an older interface.
#define TENON_FOR_EACH_FUNCTION(F)                                                                \
  F(cuInit, unsigned)                                                                             \
  F(cuGetErrorName, int, const char**)                                                            \
  F(cuDriverGetVersion, int*)                                                                     \
  F(cuDeviceGet, int*, int)                                                                       \
  F(cuDeviceGetName, char*, int, int)                                                             \
  F(cuDeviceGetAttribute, int*, int, int)                                                         \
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
  F(cuMemHostAlloc, char**, size_t, unsigned)                                                     \
  F(cuMemFreeHost, char*)                                                                         \
  F(cuMemcpyHtoDAsync_v2, char*, const char*, size_t, Handle)                                     \
  F(cuMemcpyDtoHAsync_v2, char*, const char*, size_t, Handle)                                     \
  F(cuMemcpyDtoDAsync_v2, char*, const char*, size_t, Handle)                                     \
  F(cuStreamCreate, Handle*, unsigned)                                                            \
  F(cuStreamSynchronize, Handle)                                                                  \
  F(cuStreamWaitEvent, Handle, Handle, unsigned)                                                  \
  F(cuStreamDestroy_v2, Handle)                                                                   \
  F(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    Handle, void**, const uintptr_t*)                                                             \
  F(cuGraphCreate, Handle*, unsigned)                                                             \
  F(cuGraphAddKernelNode_v2, Handle*, Handle, const Handle*, size_t, const KernelNode*)           \
  F(cuGraphInstantiateWithFlags, Handle*, Handle, uint64_t)                                       \
  F(cuGraphExecKernelNodeSetParams_v2, Handle, Handle, const KernelNode*)                         \
  F(cuGraphLaunch, Handle, Handle)                                                                \
  F(cuGraphDestroy, Handle)                                                                       \
  F(cuGraphExecDestroy, Handle)                                                                   \
  F(cuEventCreate, Handle*, unsigned)                                                             \
  F(cuEventRecord, Handle, Handle)                                                                \
  F(cuEventElapsedTime, float*, Handle, Handle)                                                   \
  F(cuEventDestroy_v2, Handle)

#define TENON_DECLARE(name, ...) inline int (*name)(__VA_ARGS__);  // NOLINT(*-parentheses)
TENON_FOR_EACH_FUNCTION(TENON_DECLARE)

inline const char* name_of_error(int status) {
  const char* name = nullptr;
  cuGetErrorName(status, &name);
  return name != nullptr ? name : "an unknown error";
}

inline bool check(int status, const char* action) {
  if (status != 0) fail("CUDA cannot %s: %s", action, name_of_error(status));
  return status == 0;
}

// All that follows needs the CUDA context to be current.

/// A program's kernels, loaded for one device.
struct Kernels {
  void load(const DeviceProgram& program, int device);
  void unload();

  const Shader* shaders;
  /// A function for each shader, or null for a region.
  List<Handle> functions;
  List<Handle> modules;
};

/// Each launch's shader, number of groups, and arguments.
using Batch = List<int64_t>;

void launch_each(const Kernels& kernels, const Batch& batch, Handle stream);
/// Launches the batch, as a graph if its kernels have come in that order before.
void submit(const Kernels& kernels, const Batch& batch, Handle stream);
void forget_graphs();

}  // namespace tenon::runtime::driver
