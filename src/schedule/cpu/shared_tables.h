#pragma once

// A table with a `KernelBuffer::shared_row` is stored once, because the kernel that looks it up and
// the one that multiplies it ask for the very same packing.

#include "schedule/cpu/templates.h"

namespace tenon::cpu {

constexpr int kTablePanelWidth = 16;

/// Packs such a table as the contraction template's rhs, `[panel][k][column]`.
int pack_table(ScheduleBuilder& builder, int buffer);

/// Has the stage look up each such table in its packed copy.
Stage with_shared_tables(ScheduleBuilder& builder, Stage stage);

}  // namespace tenon::cpu
