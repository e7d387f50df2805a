#include "import/onnx/order.h"

#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "support/error.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

/// Its inputs, and the names that its subgraphs take from around them.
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

  std::vector<std::vector<size_t>> readers(nodes.size());
  std::vector<size_t> waiting(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : names_read(nodes[i])) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.push(i);
  }

  std::vector<const NodeProto*> order;
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    order.push_back(&nodes[next]);
    for (const size_t reader : readers[next]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (waiting[i] > 0) model_error("{} depends on a cycle of nodes", describe(nodes[i]));
  }
  return order;
}

std::string describe(const NodeProto& node) {
  const std::string_view name =
      node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  const std::string type =
      node.domain.empty() ? std::string(node.op_type) : text("{}.{}", node.domain, node.op_type);
  return text("node {} ({})", quote(name), is_identifier(type) ? type : quote(type));
}

}  // namespace tenon::onnx
