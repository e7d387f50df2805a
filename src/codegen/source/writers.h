#pragma once

#include "host/workspace.h"

namespace tenon::source {

/// It runs all its tasks. It takes its buffers, its symbols, and its scratch memory if it has any.
std::string write_kernel(const loop::Function& function);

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
