#pragma once

#include "host/program.h"
#include "support/progress.h"
#include "target/target.h"

namespace tenon::codegen {

/// The source of all the kernels, for display.
std::string print_shaders(const host::Program& program, const Device& gpu);

/// For CUDA: the PTX, after the assembler's report of each kernel's registers and spills.
std::string print_ptx(const host::Program& program, const Device& gpu);

/// Builds what the driver takes for each kernel: SPIR-V or source. For CUDA, the first entry holds
/// the images of all the kernels.
std::vector<std::string> build_shaders(const host::Program& program, const Device& gpu,
                                       const Progress& progress);

std::string glsl_to_spirv(const std::string& source);

struct CudaImage {
  std::string code;
  std::string log;
};

/// Compiles with NVRTC, which is loaded on demand. `sm_80` gives a cubin, and `compute_80` PTX.
CudaImage compile_cuda(const std::string& source, const std::string& architecture);

}  // namespace tenon::codegen
