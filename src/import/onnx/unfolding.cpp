#include "import/onnx/unfolding.h"

#include "support/error.h"

namespace tenon::onnx {
namespace {

class Counter {
 public:
  explicit Counter(const ModelProto& model) : model_(model) {}

  int64_t nodes_in(const GraphProto& graph, int depth) {
    if (const auto known = counts_.find(&graph); known != counts_.end()) return known->second;
    if (depth > kDeepestScope) refuse_nesting();
    int64_t count = std::ssize(graph.nodes);
    for (const NodeProto& node : graph.nodes) {
      if (const FunctionProto* function = model_.function_of(node))
        count += nodes_in(function->graph, depth + 1);
      for (const AttributeProto& attribute : node.attributes) {
        if (attribute.graph) count += nodes_in(*attribute.graph, depth + 1);
      }
      if (count > kMostNodes) refuse_node_count();
    }
    return counts_[&graph] = count;
  }

 private:
  const ModelProto& model_;
  std::map<const GraphProto*, int64_t> counts_;
};

}  // namespace

void refuse_node_count() { general_error("the model unfolds into more than {} nodes", kMostNodes); }

void refuse_nesting() {
  unsupported("functions and branches are nested too deeply: the limit is {}", kDeepestScope);
}

void check_unfolding(const ModelProto& model) { Counter(model).nodes_in(model.graph, 0); }

}  // namespace tenon::onnx
