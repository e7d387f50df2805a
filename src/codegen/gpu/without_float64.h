#pragma once

#include "host/program.h"

namespace tenon::codegen {

/// Many Vulkan and OpenCL devices have no float64, which some operators on float32 use within them.
/// This rewrites a program's kernels to do without it, and to give the same results: the host
/// computes what depends on sizes alone, and the kernels do the rest in integers.
///
/// A program with a float64 input or output keeps the type. So does a kernel that applies to it a
/// function which `soft_float.h` lacks.
void avoid_float64(host::Program& program);

}  // namespace tenon::codegen
