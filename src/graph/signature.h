#pragma once

#include "graph/graph.h"

namespace tenon {

/// How a run learns its symbols from the sizes of its inputs. Every executor follows it.
struct EntryPlan {
  /// For each axis of each input, the variable that takes the size given.
  std::vector<Exprs> sizes;
  /// What the declared shapes demand of those sizes, then the graph's own requirements.
  std::vector<Requirement> requirements;
};

EntryPlan plan_entry(const Graph& graph);

}  // namespace tenon
