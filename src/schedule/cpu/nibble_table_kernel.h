#pragma once

#include "schedule/cpu/micro_kernel.h"

namespace tenon::cpu {

/// The micro-kernel for binary products on a processor that has a byte shuffle, but cannot count
/// bits in vectors. `instruction` has the layout `NibbleTable`.
std::unique_ptr<MicroKernel> make_nibble_table_kernel(ScheduleBuilder& builder,
                                                      const MatrixInstruction& instruction,
                                                      const LhsRows& lhs);

}  // namespace tenon::cpu
