#include "import/onnx/dataflow.h"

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

using Feeders = std::unordered_multimap<std::string_view, std::string_view>;

void add_feeders(const ModelProto& model, const GraphProto& graph, Feeders& feeders) {
  for (const NodeProto& node : graph.nodes) {
    if (node.op_type == "Shape" || node.op_type == "Size") continue;
    const std::vector<std::string_view> read = names_read(node);
    const auto feed = [&](std::string_view name) {
      for (const std::string_view source : read) feeders.emplace(name, source);
    };
    std::ranges::for_each(node.outputs, feed);
    for (const AttributeProto& attribute : node.attributes) {
      if (!attribute.graph) continue;
      for (const ValueInfoProto& input : attribute.graph->inputs) {
        for (const std::string_view source : node.inputs) feeders.emplace(input.name, source);
      }
      add_feeders(model, *attribute.graph, feeders);
    }
    if (const FunctionProto* function = model.function_of(node)) {
      const std::vector<ValueInfoProto>& parameters = function->graph.inputs;
      for (size_t i = 0; i < std::min(parameters.size(), node.inputs.size()); ++i)
        feeders.emplace(parameters[i].name, node.inputs[i]);
    }
  }
}

}  // namespace

Origin describe(const NodeProto& node) {
  const std::string_view name =
      node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  const std::string type =
      node.domain.empty() ? std::string(node.op_type) : text("{}.{}", node.domain, node.op_type);
  return Origin::node(name, type);
}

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

std::set<std::string_view> upstream(const ModelProto& model, std::vector<std::string_view> names) {
  if (names.empty()) return {};
  Feeders feeders;
  add_feeders(model, model.graph, feeders);
  for (const auto& [name, function] : model.functions) add_feeders(model, function.graph, feeders);
  std::set<std::string_view> found;
  while (!names.empty()) {
    const std::string_view name = names.back();
    names.pop_back();
    if (name.empty() || !found.insert(name).second) continue;
    for (auto [one, end] = feeders.equal_range(name); one != end; ++one)
      names.push_back(one->second);
  }
  return found;
}

}  // namespace tenon::onnx
