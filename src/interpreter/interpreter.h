#pragma once

#include <atomic>

#include "graph/module.h"

namespace tenon {

/// Runs a module from its operators' formulas, with no generated code. It is the reference that the
/// compiled executors must agree with, and is slow.
class Interpreter {
 public:
  /// With `seeds_all`, random numbers with no seed are drawn as if they had one.
  Interpreter(Module module, bool seeds_all);

  /// Runs an entry, with inputs and outputs in its order. Several threads may call this at once,
  /// and a call ends early if the caller's job is stopped.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, size_t entry) const;

 private:
  Module module_;
  bool seeds_all_;
  mutable std::atomic<int64_t> runs_ = 0;
};

}  // namespace tenon
