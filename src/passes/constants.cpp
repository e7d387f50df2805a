#include "expr/arithmetic.h"
#include "interpreter/evaluate.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {

Graph fold_constants(Graph graph) {
  // Past this size, a result that is larger than what it is made from is cheaper to compute.
  constexpr int64_t kMostGrowth = int64_t{1} << 20;
  const Uses uses(graph);
  const TensorLookup tensor = [&](int id) -> const Tensor& { return *uses.constant({id}); };
  for (Node& node : graph.nodes) {
    const auto* formula = node.as<Formula>();
    const auto is_constant = [&](Value input) { return uses.constant(input) != nullptr; };
    if (formula == nullptr || !std::ranges::all_of(node.inputs, is_constant)) continue;
    if (uses.is_output(node.outputs[0]) || !formula->symbols().empty()) continue;
    int64_t growth = product(extents_of(formula->axes)).bounds().low;
    for (const Value input : node.inputs) growth -= tensor(input.id).size();
    if (growth > kMostGrowth) continue;
    node.action = evaluate(*formula, tensor);
    node.inputs.clear();
  }
  return graph;
}

}  // namespace tenon
