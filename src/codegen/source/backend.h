#pragma once

// A model as C99. `loader/header.h` writes its header, whose text must come before it.

#include "graph/module.h"
#include "host/program.h"
#include "host/weights.h"

namespace tenon::source {

/// In bytes.
struct Needs {
  int64_t constants = 0;
  int64_t workspace = 0;
  /// The most of the workspace that is live at once.
  int64_t live = 0;
  /// The most that one kernel has in local arrays.
  int64_t stack = 0;
};

/// Refuses a module whose callers could not lay out their memory beforehand.
void require_fixed_shapes(const Module& module);

/// For a program that was lowered with fixed memory. `name` is the prefix of its functions.
Needs write_c(const std::string& name, const host::Program& program, const host::Weights& weights,
              const Progress& progress, int descriptor);
/// The same without the weights.
std::string print_c(const std::string& name, const host::Program& program);

}  // namespace tenon::source
