#pragma once

#include "schedule/cpu/operands.h"

namespace tenon::cpu {

/// Writes the loops of a contraction whose operands have chosen an instruction on tile registers.
void schedule_on_matrix_unit(ScheduleBuilder& builder, const Nest& nest,
                             const Contraction& contraction, Operands& operands);

}  // namespace tenon::cpu
