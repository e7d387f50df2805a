#pragma once

#include "kernel/kernel.h"
#include "loop/loop.h"
#include "schedule/parameters.h"
#include "target/target.h"

namespace tenon {

/// A buffer that the caller fills before the call, from the kernel's own buffers and earlier
/// packings: at compile time if it reads only constants.
struct Packing {
  int buffer;
  Formula formula;
  /// Preferred parameters for the kernel that fills the buffer.
  Parameters preferences;
};

/// A kernel as loops. The function's first buffers are the kernel's.
struct Schedule {
  loop::Function function;
  std::vector<Packing> packings;
};

/// The transformations that a schedule may use although they change how results round.
struct Numerics {
  /// Convolutions may use Winograd's algorithm.
  bool winograd = false;
  /// The floats that multiply 4-bit weights may be rounded to int16, with a scale for each group.
  bool fixed_point = false;
  /// The 16-bit float to which the operands of a float32 contraction may be rounded. The target has
  /// an instruction for it.
  std::optional<DType> precision = {};
};

/// Chooses a template, which names the function, and the parameters that are not given.
Schedule schedule_kernel(const Kernel& kernel, const Target& target, const Numerics& numerics,
                         const Parameters& parameters);
/// Makes the decisions of `schedule_kernel` without writing loops, and returns the template's name.
std::string decide_kernel(const Kernel& kernel, const Target& target, const Numerics& numerics,
                          Decider& decider);

}  // namespace tenon
