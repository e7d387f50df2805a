#pragma once

#include "schedule/cpu/templates.h"

namespace tenon::cpu {

/// Reindexes a grouped convolution's `nest` with one last axis that runs through the outputs of all
/// the groups. Returns the old group and column in terms of that axis.
Substitution join_group_axis(Nest& nest, const Contraction& contraction);

/// Returns the nest after `join_group_axis`, if `contraction` is a float convolution whose groups
/// have too few outputs to fill a vector. The columns template then spans several groups.
std::optional<Nest> across_narrow_groups(const ScheduleBuilder& builder, Nest nest,
                                         const Contraction& contraction);

}  // namespace tenon::cpu
