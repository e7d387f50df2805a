#pragma once

// Limits on inlining, so that recursive or exponentially growing functions cannot hang the import.

#include "import/onnx/proto.h"

namespace tenon::onnx {

constexpr int kDeepestScope = 200;
constexpr int64_t kMostNodes = 2'000'000;

/// Throws a `General` error, which unlike `Unsupported` ends the import even from within a node.
[[noreturn]] void refuse_node_count();
[[noreturn]] void refuse_nesting();

/// Refuses a model that would pass a limit once its functions were inlined, without inlining them.
void check_unfolding(const ModelProto& model);

}  // namespace tenon::onnx
