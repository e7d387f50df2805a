#pragma once

#include <unordered_map>

#include "host/lower.h"

namespace tenon::host {

/// Schedules each distinct kernel once. Kernels that differ only in their symbols, or in where they
/// start within their buffers, share a function.
class FunctionTable {
 public:
  FunctionTable(const Scheduler& scheduler, Program& program)
      : scheduler_(scheduler), program_(program) {}

  struct Use {
    int function;
    /// As in `Call`.
    Substitution symbols;
    /// The function's packings, in the caller's symbols.
    std::vector<Packing> packings;
  };

  Use find(const Kernel& kernel, const Parameters& parameters);
  /// Adds a function that comes from no kernel.
  int add(loop::Function function);

 private:
  struct Entry {
    int function;
    Exprs symbols;
    std::vector<Packing> packings;
  };

  Use find_as_it_is(const Kernel& kernel, const Parameters& parameters);

  const Scheduler& scheduler_;
  Program& program_;
  std::unordered_map<std::string, Entry> entries_;
  /// By the key of a kernel with symbols for its offsets, the first offsets that it had.
  std::unordered_map<std::string, Exprs> first_offsets_;
};

}  // namespace tenon::host
