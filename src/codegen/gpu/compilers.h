#pragma once

// The outside compilers that turn a GPU's source into what its driver takes.

#include <string>

namespace tenon::codegen {

std::string glsl_to_spirv(const std::string& source);

struct CudaCode {
  std::string cubin;
  /// It ends in a zero byte.
  std::string ptx;
  std::string log;
};

/// Compiles with NVRTC, which is loaded on demand. `sm_80` gives a cubin and the PTX that it was
/// made from, and `compute_80` only the PTX.
CudaCode compile_cuda(const std::string& source, const std::string& architecture);

}  // namespace tenon::codegen
