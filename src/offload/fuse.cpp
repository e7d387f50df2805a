#include <ranges>
#include <unordered_set>

#include "offload/offload.h"
#include "support/ranges.h"

namespace tenon::offload {
namespace {

using Claimed = std::unordered_set<const Node*>;

/// Explains why a match cannot be a composite, in which only the last node's results may escape.
std::optional<std::string> obstacle_to(const Match& match, const Claimed& claimed) {
  const Uses& uses = *match.uses;
  if (match.nodes.empty()) return "it holds no operator";
  for (const Node* node : match.nodes) {
    if (claimed.contains(node)) return text("{} is in another composite", node->origin);
    if (node == match.nodes.back()) break;
    for (const Value value : node->outputs) {
      if (uses.is_output(value)) return text("the result of {} is also an output", node->origin);
      for (const Node* reader : uses.readers(value)) {
        if (!contains(match.nodes, reader))
          return text("the result of {} is also used by {}", node->origin, reader->origin);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Composite> fuse_by_pattern(const Uses& uses, const Backends& backends,
                                       std::vector<Refusal>& refusals) {
  std::vector<Composite> composites;
  Claimed claimed;
  for (const Backend& backend : backends) {
    for (const auto& [name, wanted] : backend.patterns) {
      const Pattern pattern =
          wanted.unless([&](const Match& match) { return obstacle_to(match, claimed); });
      for (const Node& root : std::views::reverse(uses.graph().nodes)) {
        // A result that is known at compile time is folded, not offloaded.
        if (root.as<Op>() == nullptr || claimed.contains(&root) || uses.is_fixed(root.outputs[0]))
          continue;
        std::string reason;
        if (const auto match = pattern.match(uses, root.outputs[0], &reason)) {
          claimed.insert(match->nodes.begin(), match->nodes.end());
          composites.push_back({backend.name, name, *match, inputs_of(match->nodes), root.outputs});
        } else if (!reason.empty()) {
          refusals.push_back({&root, backend.name + "." + name, reason});
        }
      }
    }
  }
  std::erase_if(refusals, [&](const Refusal& refusal) { return claimed.contains(refusal.root); });
  std::ranges::sort(composites, {}, [](const Composite& one) { return one.match.nodes.back(); });
  return composites;
}

}  // namespace tenon::offload
