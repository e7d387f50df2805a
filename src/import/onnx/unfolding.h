#pragma once

// Limits that keep a model that calls itself, or doubles at each level, from hanging the import.

#include "import/onnx/proto.h"

namespace tenon::onnx {

constexpr int kDeepestScope = 200;
constexpr int64_t kMostNodes = 2'000'000;

/// Of the kind `General`, so that it ends the import even from within a node.
[[noreturn]] void refuse_node_count();
[[noreturn]] void refuse_nesting();

/// Refuses a model that its functions and subgraphs take past a limit, without unfolding them.
void check_unfolding(const ModelProto& model);

}  // namespace tenon::onnx
