#pragma once

#include <atomic>

#include "graph/module.h"

namespace tenon {

/// Runs a module from its operators' formulas, with no generated code. It is the reference that the
/// compiled executors must agree with, and is slow.
class Interpreter {
 public:
  explicit Interpreter(Module module);

  /// Inputs and outputs are in the entry's order. Safe to call from several threads. Each node and
  /// each turn of a loop asks `should_stop`.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, size_t entry,
                          bool (*should_stop)()) const;

 private:
  Module module_;
  mutable std::atomic<int64_t> runs_ = 0;
};

}  // namespace tenon
