#pragma once

#include "host/program.h"
#include "support/progress.h"
#include "target/target.h"

namespace tenon::codegen {

/// The source of all the kernels, for people.
std::string print_shaders(const host::Program& program, const Device& gpu);

/// For CUDA: the PTX, after the assembler's report of each kernel's registers and spills.
std::string print_ptx(const host::Program& program, const Device& gpu);

/// For each kernel, what its driver takes: SPIR-V, or source. CUDA's first has the images of all.
std::vector<std::string> build_shaders(const host::Program& program, const Device& gpu,
                                       const Progress& progress);

std::string glsl_to_spirv(const std::string& source);

struct CudaImage {
  std::string code;
  std::string log;
};

/// By NVRTC, which is opened on demand. It gives a cubin for `sm_80`, and PTX for `compute_80`.
CudaImage compile_cuda(const std::string& source, const std::string& architecture);

}  // namespace tenon::codegen
