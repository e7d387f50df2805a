#include "import/onnx/unfolding.h"

#include "support/error.h"

namespace tenon::onnx {
namespace {

/// Counts the nodes of a graph with its functions inlined. `counts` has the graphs counted so far.
int64_t nodes_in(const ModelProto& model, const GraphProto& graph, int depth,
                 std::map<const GraphProto*, int64_t>& counts) {
  if (const auto known = counts.find(&graph); known != counts.end()) return known->second;
  if (depth > kDeepestScope) refuse_nesting();
  int64_t count = std::ssize(graph.nodes);
  for (const NodeProto& node : graph.nodes) {
    if (const FunctionProto* function = model.function_of(node))
      count += nodes_in(model, function->graph, depth + 1, counts);
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) count += nodes_in(model, *attribute.graph, depth + 1, counts);
    }
    if (count > kMostNodes) refuse_node_count();
  }
  return counts[&graph] = count;
}

}  // namespace

void refuse_node_count() { general_error("the model unfolds into more than {} nodes", kMostNodes); }

void refuse_nesting() {
  unsupported("functions and branches are nested too deeply: the limit is {}", kDeepestScope);
}

void check_unfolding(const ModelProto& model) {
  std::map<const GraphProto*, int64_t> counts;
  nodes_in(model, model.graph, 0, counts);
}

}  // namespace tenon::onnx
