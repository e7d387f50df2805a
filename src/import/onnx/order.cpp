#include "import/onnx/order.h"

#include <unordered_map>
#include <unordered_set>

#include "support/error.h"
#include "support/order.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

/// The names that a node reads: its inputs, and those that its subgraphs capture.
std::vector<std::string_view> names_read(const NodeProto& node) {
  std::vector<std::string_view> names = node.inputs;
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    const GraphProto& body = *attribute.graph;
    std::unordered_set<std::string_view> own;
    std::vector<std::string_view> read = map(body.outputs, &ValueInfoProto::name);
    for (const ValueInfoProto& input : body.inputs) own.insert(input.name);
    for (const TensorProto& tensor : body.initializers) own.insert(tensor.name);
    for (const NodeProto& inner : body.nodes) {
      own.insert(inner.outputs.begin(), inner.outputs.end());
      read = concat(std::move(read), names_read(inner));
    }
    names = concat(std::move(names),
                   filter(read, [&](std::string_view name) { return !own.contains(name); }));
  }
  return names;
}

}  // namespace

std::vector<const NodeProto*> sorted_nodes(const GraphProto& graph) {
  const std::vector<NodeProto>& nodes = graph.nodes;
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : nodes[i].outputs) producers.emplace(name, i);
  }
  producers.erase("");

  std::vector<std::vector<size_t>> predecessors(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : names_read(nodes[i])) {
      const auto producer = producers.find(name);
      if (producer != producers.end()) predecessors[i].push_back(producer->second);
    }
  }

  const std::vector<size_t> order = dependency_order(predecessors);
  std::vector<bool> is_placed(nodes.size());
  for (const size_t i : order) is_placed[i] = true;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!is_placed[i]) model_error("{} depends on a cycle of nodes", describe(nodes[i]));
  }
  return map(order, [&](size_t i) { return &nodes[i]; });
}

Origin describe(const NodeProto& node) {
  const std::string_view name =
      node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  const std::string type =
      node.domain.empty() ? std::string(node.op_type) : text("{}.{}", node.domain, node.op_type);
  return Origin::node(name, type);
}

}  // namespace tenon::onnx
