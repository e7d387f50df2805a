#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/window.h"
#include "passes/passes.h"
#include "support/ranges.h"

namespace tenon {

Graph fold_batch_norms(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& rewriter, const Node& node) -> std::optional<Values> {
    const Uses& uses = rewriter.old_uses();
    const auto* norm = node.as<ops::BatchNorm>();
    const Node* conv = norm != nullptr ? uses.producer(node.inputs[0]) : nullptr;
    if (conv == nullptr || conv->as<ops::Conv>() == nullptr) return std::nullopt;
    const Values parameters = concat(drop(node.inputs, 1), drop(conv->inputs, 1));
    if (uses.readers(node.inputs[0]).size() > 1 || uses.is_output(node.inputs[0]) ||
        !std::ranges::all_of(parameters,
                             [&](Value value) { return uses.constant(value) != nullptr; })) {
      return std::nullopt;
    }

    Builder& b = rewriter.builder();
    b.set_origin(conv->origin);
    const Values statistics = rewriter[node.inputs];
    const Values operands = rewriter[conv->inputs];
    const Value gain = norm->gain(b, statistics[1], statistics[4]);
    const Value weights =
        ops::mul(b, operands[1], ops::along_axis(b, gain, 0, b.rank(operands[1])));
    const Value bias = operands.size() > 2 ? operands[2] : ops::number(b, gain, 0);
    const Value shift =
        ops::add(b, ops::mul(b, ops::sub(b, bias, statistics[3]), gain), statistics[2]);
    return b.apply(*conv->as<ops::Conv>(), {operands[0], weights, shift});
  });
}

}  // namespace tenon
