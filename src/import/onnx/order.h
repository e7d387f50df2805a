#pragma once

#include "graph/origin.h"
#include "import/onnx/proto.h"

namespace tenon::onnx {

/// The nodes, each after those whose outputs it reads, and otherwise in the file's order.
/// The specification demands that order, but tools that edit models often break it.
std::vector<const NodeProto*> sorted_nodes(const GraphProto& graph);

/// As in `node 'conv3' (Conv)`. A node without a name goes by its first output's.
Origin describe(const NodeProto& node);

}  // namespace tenon::onnx
