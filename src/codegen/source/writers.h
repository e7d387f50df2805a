#pragma once

#include "codegen/source/dialect.h"
#include "host/workspace.h"

namespace tenon::source {

/// In C it runs all its tasks, and on a GPU a group runs each. It takes its buffers, its scratch
/// memory if it has any, and its symbols.
std::string write_kernel(const loop::Function& function, const Dialect& dialect);

/// The array that holds a weight.
inline std::string weight_name(int64_t offset) { return "weights_" + std::to_string(offset); }

/// What a run returns for the first of its own messages.
constexpr int kFirstMessage = 16;

struct Entry {
  /// Of `int (const void* const* inputs, void* const* outputs, unsigned char* workspace)`.
  std::string body;
  std::vector<std::string> messages;
};

Entry write_entry(const host::Program& program, const host::Workspace& workspace);

}  // namespace tenon::source
