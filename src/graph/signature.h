#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace tenon {

/// How a run learns its symbols from the sizes of its inputs. Every executor follows it.
struct EntryPlan {
  /// For each axis of each input, the variable that takes the size given.
  std::vector<Exprs> sizes;
  /// What the declared shapes demand of those sizes.
  std::vector<Requirement> requirements;
};

EntryPlan plan_entry(const Graph& graph);

/// When each of a graph's requirements can be checked: after the node that it is listed under,
/// which binds the last of its symbols, or, if that is null, on entry.
using RequirementPlan = std::unordered_map<const Node*, std::vector<Requirement>>;

RequirementPlan plan_requirements(const Graph& graph);

/// Whether the node gives the graph's outputs, and nothing is left to do after it.
bool is_tail(const Graph& graph, const RequirementPlan& plan, const Node& node);

}  // namespace tenon
