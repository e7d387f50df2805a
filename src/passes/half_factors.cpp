#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/half_factor.h"
#include "passes/passes.h"

namespace tenon {

Graph settle_half_factors(Graph graph, bool rounds) {
  const auto is_factor = [](const Node& node) { return node.as<ops::HalfFactor>() != nullptr; };
  if (std::ranges::none_of(graph.nodes, is_factor)) return graph;
  return Rewriter::run(graph, [&](Rewriter& rewriter, const Node& node) -> std::optional<Values> {
    if (!is_factor(node)) return std::nullopt;
    Values factor = rewriter[node.inputs];
    if (!rounds) return factor;
    Builder& b = rewriter.builder();
    return b.apply(ops::Cast{DType::Float32}, b.apply(ops::Cast{DType::Float16}, factor));
  });
}

}  // namespace tenon
