#pragma once

// The data dependences among a file's nodes.

#include <set>

#include "import/onnx/proto.h"

namespace tenon::onnx {

/// Names a node, as in `node 'conv3' (Conv)`. A node without a name takes its first output's.
Origin describe(const NodeProto& node);

/// Sorts the nodes topologically, and otherwise keeps the file's order. The specification demands a
/// sorted file, but tools that edit models often break that rule.
std::vector<const NodeProto*> sorted_nodes(const GraphProto& graph);

/// The names, and each value whose elements feed them. A name that two subgraphs or functions use
/// counts as one value, so the answer may hold too many, but never too few.
std::set<std::string_view> upstream(const ModelProto& model, std::vector<std::string_view> names);

}  // namespace tenon::onnx
