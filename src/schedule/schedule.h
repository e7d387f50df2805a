#pragma once

#include "kernel/kernel.h"
#include "loop/loop.h"
#include "schedule/parameters.h"
#include "target/target.h"

namespace tenon {

/// A buffer that the caller fills before the call, from the kernel's own buffers: at compile time
/// if those are constant.
struct Packing {
  int buffer;
  Formula formula;
  /// For the kernel that fills it, which takes those that are legal.
  Parameters preferences;
};

/// A kernel as loops. The function's first buffers are the kernel's.
struct Schedule {
  loop::Function function;
  std::vector<Packing> packings;
};

/// The ways to round differently that a schedule may take.
struct Numerics {
  bool winograd = false;
  /// Factors rounded to bfloat16, where the target can multiply them.
  bool bfloat16 = false;
  /// The floats that meet 4-bit weights rounded to 16 bits, with a scale for each group.
  bool fixed_point = false;
  /// Factors rounded to float16, where the target has tensor cores.
  bool float16 = false;
};

/// Chooses a template, and the parameters that are not given. The function is named after it.
Schedule schedule_kernel(const Kernel& kernel, const Target& target, const Numerics& numerics,
                         const Parameters& parameters);
/// Only makes those choices, and gives the name.
std::string decide_kernel(const Kernel& kernel, const Target& target, const Numerics& numerics,
                          Decider& decider);

}  // namespace tenon
