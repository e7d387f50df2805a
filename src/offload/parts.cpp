// Queries on sets of nodes, which the offloading passes share.

#include <unordered_set>

#include "offload/offload.h"
#include "support/ranges.h"

namespace tenon::offload {

Exprs symbolic_sizes(const Graph& graph, const std::vector<const Node*>& nodes) {
  Exprs sizes;
  for (const Node* node : nodes) {
    Exprs found = node->as<Op>()->expressions();
    for (const Value value : concat(node->inputs, node->outputs))
      found = concat(std::move(found), graph.type(value).shape);
    for (const Expr& size : found) {
      if (!size.is_constant() && !contains(sizes, size)) sizes.push_back(size);
    }
  }
  return sizes;
}

Values inputs_of(const std::vector<const Node*>& nodes) {
  std::unordered_set<int> seen;
  Values inputs;
  for (const Node* node : nodes) {
    for (const Value input : node->inputs) {
      if (seen.insert(input.id).second) inputs.push_back(input);
    }
    for (const Value output : node->outputs) seen.insert(output.id);
  }
  return inputs;
}

std::vector<const Node*> nodes_of(const Region& region) {
  std::vector<const Node*> nodes;
  for (const Composite& one : region.composites) nodes = concat(std::move(nodes), one.match.nodes);
  return nodes;
}

const Backend& backend_named(const Backends& backends, const std::string& name) {
  return *std::ranges::find(backends, name, &Backend::name);
}

std::vector<std::vector<size_t>> predecessors_in(const Uses& uses) {
  const std::vector<Node>& nodes = uses.graph().nodes;
  std::vector<std::vector<size_t>> all;
  std::optional<size_t> last_binder;
  std::optional<size_t> last_host_step;
  for (const Node& node : nodes) {
    std::vector<size_t> before;
    for (const Value input : node.inputs) {
      if (const Node* producer = uses.producer(input)) before.push_back(producer - nodes.data());
    }
    const bool is_pure = node.as<Tensor>() != nullptr || node.as<Op>() != nullptr ||
                         node.as<Formula>() != nullptr || node.as<Primitive>() != nullptr;
    if (const auto& last = is_pure ? last_binder : last_host_step) before.push_back(*last);
    if (!is_pure) last_host_step = all.size();
    if (!node.binds.empty()) last_binder = all.size();
    all.push_back(std::move(before));
  }
  return all;
}

}  // namespace tenon::offload
