#pragma once

// The C back end, which writes a model as C99. The header from `loader/header.h` must precede it.

#include "graph/module.h"
#include "host/program.h"
#include "host/weights.h"

namespace tenon::source {

/// The memory that a model needs, in bytes.
struct Needs {
  int64_t constants = 0;
  int64_t workspace = 0;
  /// The peak of the workspace that is live at once.
  int64_t live = 0;
  /// The largest total of local arrays in any one kernel.
  int64_t stack = 0;
};

/// Refuses a module whose callers could not lay out their memory beforehand.
void require_fixed_shapes(const Module& module);

/// Writes C to the file `descriptor`, for a program that was lowered with fixed memory. `name` is
/// the prefix of its functions.
Needs write_c(const std::string& name, const host::Program& program, const host::Weights& weights,
              const Progress& progress, int descriptor);
/// Returns the code that `write_c` writes, without the weights.
std::string print_c(const std::string& name, const host::Program& program);

}  // namespace tenon::source
