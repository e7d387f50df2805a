#pragma once

#include "graph/origin.h"
#include "import/onnx/proto.h"

namespace tenon::onnx {

/// Sorts the nodes topologically, and otherwise keeps the file's order. The specification demands a
/// sorted file, but tools that edit models often break that rule.
std::vector<const NodeProto*> sorted_nodes(const GraphProto& graph);

/// Names a node, as in `node 'conv3' (Conv)`. A node without a name takes its first output's.
Origin describe(const NodeProto& node);

}  // namespace tenon::onnx
