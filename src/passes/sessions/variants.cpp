#include "passes/sessions/variants.h"

#include "expr/arithmetic.h"
#include "passes/editor.h"
#include "passes/passes.h"
#include "passes/sessions/stores.h"
#include "support/ranges.h"

namespace tenon::sessions {
namespace {

std::optional<size_t> find_port(const std::vector<Port>& ports, const std::string& name) {
  const auto is_named = [&](const Port& port) { return port.name == name; };
  if (std::ranges::count_if(ports, is_named) != 1) return std::nullopt;
  return std::ranges::find_if(ports, is_named) - ports.begin();
}

/// The graph with only the formulas that `outputs` need. Nothing if those need a symbol that a node
/// binds, a random number, or a value that another kind of node makes.
std::optional<Graph> only_formulas_for(Graph graph, const std::vector<Port>& outputs) {
  Exprs symbols;
  for (const Port& input : graph.inputs) symbols = concat(symbols, variables_in(input.type.shape));
  const auto are_bound = [&](const Exprs& used) {
    return std::ranges::all_of(used, [&](const Expr& one) { return contains(symbols, one); });
  };
  std::erase_if(graph.requirements,
                [&](const Requirement& one) { return !are_bound(variables_in({one.condition})); });
  std::erase_if(graph.nodes, [](const Node& node) {
    return node.as<Formula>() == nullptr && node.as<Tensor>() == nullptr;
  });
  graph.outputs = outputs;
  graph = remove_dead_code(std::move(graph));
  const Uses uses(graph);
  const auto is_defined = [&](Value value) {
    return uses.producer(value) != nullptr ||
           std::ranges::count(graph.inputs, value, &Port::value) > 0;
  };
  const auto is_closed = [&](const Node& node) {
    return node.as<Formula>() == nullptr || (are_bound(node.as<Formula>()->symbols()) &&
                                             std::ranges::all_of(node.inputs, is_defined));
  };
  if (!std::ranges::all_of(graph.nodes, is_closed)) return std::nullopt;
  return graph;
}

std::optional<Variants> with_stores(const Entry& entry,
                                    const std::map<std::string, std::string>& state,
                                    bool may_overwrite) {
  Variants result{entry, std::nullopt};
  Graph& graph = result.in_place.graph;
  Substitution rooms;
  Values caches;
  std::vector<Port> spans;
  const auto sources = map(state, [](const auto& pair) { return pair.second; });
  for (const auto& [past, present] : state) {
    const auto input = find_port(entry.graph.inputs, past);
    const auto output = find_port(entry.graph.outputs, present);
    if (!input || !output || std::ranges::count(sources, present) > 1) continue;
    if (const auto along = append_in_place(graph, {*input, *output}, rooms)) {
      result.in_place.caches[past] = *along;
      caches.push_back(entry.graph.outputs[*output].value);
    } else if (const auto own =
                   may_overwrite ? overwrite_in_place(graph, {*input, *output}) : std::nullopt) {
      result.in_place.caches[past] = -1;
      spans.push_back({past, *own, graph.type(*own)});
    }
  }
  if (result.in_place.caches.empty()) return std::nullopt;
  if (!spans.empty()) {
    auto own = only_formulas_for(graph, spans);
    if (!own) return with_stores(entry, state, false);
    result.spans = Entry{.graph = std::move(*own), .caches = result.in_place.caches};
  }
  graph = move_scales_after_products(std::move(graph), caches);
  return result;
}

}  // namespace

std::optional<Variants> make_variants(const Entry& entry,
                                      const std::map<std::string, std::string>& state,
                                      bool may_overwrite) {
  std::optional<Variants> best = with_stores(entry, state, may_overwrite);
  const auto count = [](const std::optional<Variants>& one) {
    return one ? one->in_place.caches.size() : 0;
  };
  const auto is_state = [&](Value value) {
    return std::ranges::any_of(entry.graph.inputs, [&](const Port& port) {
      return port.value == value && state.contains(port.name);
    });
  };
  const auto is_tensor = [](const TensorType& type) { return type.dtype != DType::Object; };
  for (size_t node = 0; node < entry.graph.nodes.size(); ++node) {
    const If* choice = entry.graph.nodes[node].as<If>();
    if (choice == nullptr || std::ranges::none_of(entry.graph.nodes[node].inputs, is_state) ||
        !std::ranges::all_of(choice->results, is_tensor))
      continue;
    for (const size_t branch : {0, 1}) {
      Entry one = entry;
      one.graph = with_one_branch(std::move(one.graph), node, branch);
      if (auto variants = with_stores(one, state, may_overwrite); count(variants) > count(best))
        best = std::move(variants);
    }
  }
  return best;
}

}  // namespace tenon::sessions
