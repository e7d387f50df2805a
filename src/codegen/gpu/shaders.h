#pragma once

#include "host/program.h"
#include "support/progress.h"
#include "target/target.h"

namespace tenon::codegen {

/// The fields of a `runtime::Shader`.
struct Shader {
  std::string name;
  std::string code;
  int64_t addresses;
  int64_t words;
  int64_t threads;
  int64_t shared_bytes;
};

/// The source of all the kernels, for display.
std::string print_shaders(const host::Program& program, const Device& gpu);

/// For CUDA: the PTX, after the assembler's report of each kernel's registers and spills.
std::string print_ptx(const host::Program& program, const Device& gpu);

/// Builds a shader for each of the program's functions, and for CUDA then the runtime's own.
std::vector<Shader> build_shaders(const host::Program& program, const Target& target,
                                  const Progress& progress);

}  // namespace tenon::codegen
