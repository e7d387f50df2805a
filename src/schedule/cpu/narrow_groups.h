#pragma once

#include "schedule/cpu/templates.h"

namespace tenon::cpu {

/// Respells a grouped convolution's `nest` with one last axis that runs through all the groups.
/// Gives the old group and column in terms of that axis.
Substitution join_group_axis(Nest& nest, const Contraction& contraction);

/// If `contraction` is a float convolution whose groups each have too few outputs to fill a vector:
/// its nest, with one last axis that runs through all the groups.
std::optional<Nest> across_narrow_groups(const ScheduleBuilder& builder, Nest nest,
                                         const Contraction& contraction);

}  // namespace tenon::cpu
