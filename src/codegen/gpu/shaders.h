#pragma once

#include "host/program.h"
#include "support/progress.h"
#include "target/target.h"

namespace tenon::codegen {

/// The source of all the kernels, for people.
std::string print_shaders(const host::Program& program, const Gpu& gpu);

/// For each kernel, what its driver takes: SPIR-V, or source.
std::vector<std::string> build_shaders(const host::Program& program, const Gpu& gpu,
                                       const Progress& progress);

std::string glsl_to_spirv(const std::string& source);

}  // namespace tenon::codegen
