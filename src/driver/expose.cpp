#include "driver/expose.h"

#include <ranges>
#include <set>

#include "expr/arithmetic.h"
#include "passes/passes.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::driver {
namespace {

std::vector<NamedValue> named_values(const Graph& graph) {
  if (!graph.named.empty()) return graph.named;
  std::vector<NamedValue> named;
  std::set<std::string> taken;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (node.outputs.empty() || node.origin.empty() || node.as<Tensor>() != nullptr) continue;
    const std::string& name =
        node.origin.names().empty() ? node.origin.text() : node.origin.names().back();
    const DType dtype = graph.type(node.outputs[0]).dtype;
    if (dtype != DType::Object && taken.insert(name).second)
      named.push_back({name, node.outputs[0], dtype});
  }
  std::ranges::reverse(named);
  return named;
}

}  // namespace

std::vector<ValueInfo> list_values(const Graph& graph, const std::vector<std::string>& outputs) {
  Graph needed = graph;
  if (!outputs.empty()) {
    std::erase_if(needed.outputs, [&](const Port& port) { return !contains(outputs, port.name); });
    needed = remove_dead_code(std::move(needed));
  }
  const Uses uses(needed);
  const std::vector<NamedValue> all = named_values(graph);
  // By value id: the value's own name, or else the nearest names before it.
  std::vector<std::set<std::string>> nearest(needed.types.size());
  for (const NamedValue& named : all) nearest[named.value.id] = {named.name};
  const auto names_before = [&](const Node& node) {
    std::set<std::string> names;
    for (const Value input : node.inputs)
      names.insert(nearest[input.id].begin(), nearest[input.id].end());
    return names;
  };
  // By value id, for the values that have no name.
  std::vector<bool> has_weights(needed.types.size());
  const auto reads_weights = [&](const Node& node) {
    return std::ranges::any_of(node.inputs, [&](Value input) {
      const auto is_long = [](const Expr& size) { return size.as_integer() != 1; };
      return has_weights[input.id] ||
             (uses.is_fixed(input) && std::ranges::count_if(needed.type(input).shape, is_long) > 1);
    });
  };
  for (const Node& node : needed.nodes) {
    for (const Value output : node.outputs) {
      if (!nearest[output.id].empty()) continue;
      nearest[output.id] = names_before(node);
      has_weights[output.id] = reads_weights(node);
    }
  }
  std::vector<ValueInfo> values;
  for (const NamedValue& named : all) {
    const Node* node = uses.producer(named.value);
    if (node == nullptr) continue;
    const std::set<std::string> sources = names_before(*node);
    values.push_back({named.name,
                      node->origin,
                      {sources.begin(), sources.end()},
                      uses.is_fixed(named.value),
                      reads_weights(*node)});
  }
  return values;
}

void expose_values(Graph& graph, const std::vector<std::string>& names) {
  graph.named = named_values(graph);
  std::map<std::string, const NamedValue*> known;
  for (const NamedValue& named : graph.named) known.emplace(named.name, &named);
  std::set<std::string> outputs;
  for (const Port& port : graph.outputs) outputs.insert(port.name);
  for (const std::string& name : names) {
    if (!known.contains(name) && !outputs.contains(name))
      general_error("the model has no tensor {} to expose", quote(name));
  }
  for (const std::string& name : names) {
    if (!outputs.insert(name).second) continue;
    Value value = known.at(name)->value;
    const TensorType held = graph.type(value);
    const TensorType declared{known.at(name)->dtype, held.shape};
    if (declared != held) {
      const Exprs axes = make_axes("i", held.shape);
      const Formula rounded{axes, cast(declared.dtype, load(held.dtype, value.id, axes))};
      const Value source = std::exchange(value, graph.add_value(declared));
      graph.nodes.push_back({rounded, {source}, {value}, Origin::named("output", name)});
    }
    graph.outputs.push_back({name, value, declared});
  }
}

}  // namespace tenon::driver
