#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "expr/instruction.h"

namespace tenon {

/// All that schedules and code generation know of a machine.
struct Target {
  std::string name;
  /// As `uname -m` gives it.
  std::string_view architecture;
  /// LLVM's names for the target's processor, and for the oldest of its architecture.
  std::string_view cpu;
  std::string_view baseline_cpu;
  /// What an artefact checks before it runs, as Linux names it, with a space after each.
  std::string features;
  std::vector<Instruction> instructions;

  /// LLVM's name for a vector register, less its number.
  std::string_view vector_register_name;
  int vector_bytes;
  int vector_registers;
  bool has_fma;

  int64_t l2_bytes;
  /// What one core reads from DRAM while it computes.
  double memory_bytes_per_cycle = 5.5;
  /// NEON multiplies by an element of a register, and LLVM loads each row's a step ahead.
  int registers_for_a_row = 0;
  /// What its options add to `cpu`, as LLVM names it.
  std::vector<std::string_view> cpu_extensions = {};
  int64_t l1_bytes = int64_t{32} * 1024;

  bool has(Instruction instruction) const;
};

/// A name may end in options, as `x86-64-v4+vnni+bf16` does. `host` is the best target that this
/// machine can run, with all the options that it can, and with this machine's caches.
Target find_target(std::string_view name);

}  // namespace tenon
