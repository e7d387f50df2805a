#pragma once

#include "kernel/kernel.h"

namespace tenon {

/// Gives a nest the fewest axes for which its positions stay linear: drops axes of extent 1, splits
/// those that reshapes divide, and merges neighbours that are only used together. Points keep their
/// order.
void simplify_axes(Nest& nest);

}  // namespace tenon
