#include "expr/arithmetic.h"
#include "interpreter/evaluate.h"
#include "interpreter/primitives.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// Within a body, a weight can be packed once, and not in every iteration.
void move_constants_inward(Node& node, const Uses& uses) {
  const size_t carried = node.as<Loop>() != nullptr ? node.outputs.size() : 0;
  const Values inputs = std::exchange(node.inputs, {});
  size_t position = 0;
  for (auto& shared : node.bodies) {
    Graph body = *shared;
    for (const Port& port : std::exchange(body.inputs, {})) {
      const Tensor* tensor = position < carried ? nullptr : uses.constant(inputs[position]);
      if (tensor != nullptr) {
        body.nodes.insert(body.nodes.begin(), {*tensor, {}, {port.value}, node.origin});
      } else {
        body.inputs.push_back(port);
        node.inputs.push_back(inputs[position]);
      }
      ++position;
    }
    shared = std::make_shared<Graph>(std::move(body));
  }
}

/// `read` counts the elements of the constants that it is made from.
bool is_worth_folding(const Formula& formula, int64_t read) {
  // Past this size, a result that is larger than what it is made from is cheaper to compute.
  constexpr int64_t kMostGrowth = int64_t{1} << 20;
  // These let a product of two weights fold, and keep a small file from taking hours.
  constexpr int64_t kFreeTerms = int64_t{1} << 26;
  constexpr int64_t kTermsForEachRead = 4096;
  const int64_t size = product(extents_of(formula.axes)).bounds().low;
  const int64_t terms = product(extents_of(formula.reduce_axes)).bounds().low;
  return size - read <= kMostGrowth &&
         terms <= (kFreeTerms + (kTermsForEachRead * read)) / std::max<int64_t>(size, 1);
}

}  // namespace

Graph fold_constants(Graph graph) {
  const Uses uses(graph);
  const TensorLookup tensor = [&](int id) -> const Tensor& { return *uses.constant({id}); };
  for (Node& node : graph.nodes) {
    if (!node.bodies.empty()) move_constants_inward(node, uses);
    const auto* formula = node.as<Formula>();
    const auto is_constant = [&](Value input) { return uses.constant(input) != nullptr; };
    if (!std::ranges::all_of(node.inputs, is_constant)) continue;
    const auto* primitive = node.as<Primitive>();
    if (primitive != nullptr && primitive->symbols().empty() && !uses.is_output(node.outputs[0])) {
      node.action = evaluate(*primitive, map(std::exchange(node.inputs, {}),
                                             [&](Value input) { return tensor(input.id); }));
    }
    if (formula == nullptr) continue;
    if (uses.is_output(node.outputs[0]) || !formula->symbols().empty()) continue;
    int64_t read = 0;
    for (const Value input : node.inputs) read += tensor(input.id).size();
    if (!is_worth_folding(*formula, read)) continue;
    node.action = evaluate(*formula, tensor);
    node.inputs.clear();
  }
  return graph;
}

}  // namespace tenon
