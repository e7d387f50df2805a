#pragma once

// Micro-kernels for weight-only quantisation: a float32 lhs meets float16, int8 or 4-bit weights,
// which stay small in memory and are expanded in registers.

#include "schedule/cpu/micro_kernel.h"

namespace tenon::cpu {

/// Returns nothing unless the contraction has such weights, and their zero points and scales are
/// constant along at least one axis of K.
std::optional<MicroKernelChoice> choose_dequantizing_kernel(ScheduleBuilder& builder,
                                                            const Nest& nest,
                                                            const Contraction& contraction);

/// The 4-bit weight at position `k` in an rhs word of the fixed-point micro-kernel, as an int32.
Expr fixed_point_weight(const Expr& word, int k);

}  // namespace tenon::cpu
