#pragma once

#include <atomic>

#include "graph/graph.h"
#include "graph/signature.h"

namespace tenon {

/// Runs a graph from its operators' formulas, with no generated code. It is the reference that the
/// compiled executors must agree with, and is slow.
class Interpreter {
 public:
  explicit Interpreter(const Graph& graph);

  /// Inputs and outputs are in the graph's order. Safe to call from several threads.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;

 private:
  Graph graph_;
  EntryPlan entry_;
  mutable std::atomic<int64_t> runs_ = 0;
};

}  // namespace tenon
