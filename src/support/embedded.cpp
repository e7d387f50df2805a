#include "support/embedded.h"

#include "support/error.h"

// The build puts the files on the assembler's search path.
#define TENON_EMBED(symbol, path)                                                    \
  __asm__(".pushsection .rodata\n" #symbol "_begin:\n.incbin \"" path "\"\n" #symbol \
          "_end:\n.popsection");                                                     \
  extern "C" __attribute__((visibility("hidden"))) const char symbol##_begin[], symbol##_end[];

#define TENON_FOR_EACH_FILE(F)          \
  F(allocator, "include/allocator.h")   \
  F(dlpack, "include/dlpack.h")         \
  F(runtime, "include/runtime.h")       \
  F(x86_runtime, "x86_64/runtime.o")    \
  F(x86_session, "x86_64/session.o")    \
  F(arm_session, "aarch64/session.o")   \
  F(x86_sequence, "x86_64/sequence.o")  \
  F(arm_sequence, "aarch64/sequence.o") \
  F(x86_dnnl, "x86_64/dnnl.o")          \
  F(x86_vulkan, "x86_64/vulkan.o")      \
  F(x86_opencl, "x86_64/opencl.o")      \
  F(arm_vulkan, "aarch64/vulkan.o")     \
  F(arm_opencl, "aarch64/opencl.o")     \
  F(x86_cuda, "x86_64/cuda.o")          \
  F(arm_cuda, "aarch64/cuda.o")         \
  F(x86_libc, "x86_64/libc.so")         \
  F(x86_libm, "x86_64/libm.so")         \
  F(x86_runner, "x86_64/runner")        \
  F(arm_runner, "aarch64/runner")       \
  F(arm_runtime, "aarch64/runtime.o")   \
  F(arm_dnnl, "aarch64/dnnl.o")         \
  F(arm_libc, "aarch64/libc.so")        \
  F(arm_libm, "aarch64/libm.so")

TENON_FOR_EACH_FILE(TENON_EMBED)

namespace tenon {

std::string_view embedded_file(std::string_view folder, std::string_view name) {
  const std::string wanted = text("{}/{}", folder, name);
#define TENON_FIND(symbol, path) \
  if (wanted == (path)) return {symbol##_begin, symbol##_end};
  TENON_FOR_EACH_FILE(TENON_FIND)
  internal_error("{} is not embedded", wanted);
}

}  // namespace tenon
