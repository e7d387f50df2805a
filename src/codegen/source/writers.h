#pragma once

#include "codegen/source/dialect.h"
#include "host/workspace.h"

namespace tenon::source {

/// Writes a kernel, which takes its buffers, any scratch memory, and its symbols. In C one call
/// runs all the tasks, and on a GPU each work group runs one.
std::string write_kernel(const loop::Function& function, const Dialect& dialect);

/// The name of the array that holds the weight at `offset`.
inline std::string weight_name(int64_t offset) { return "weights_" + std::to_string(offset); }

/// The status that a run returns for `Entry::messages[0]`. The other messages follow it.
constexpr int kFirstMessage = 16;

struct Entry {
  /// The body of `int f(const void* const* inputs, void* const* outputs, unsigned char*
  /// workspace)`.
  std::string body;
  std::vector<std::string> messages;
};

Entry write_entry(const host::Program& program, const host::Workspace& workspace);

}  // namespace tenon::source
