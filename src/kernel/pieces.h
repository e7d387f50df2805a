#pragma once

#include "kernel/kernel.h"

namespace tenon {

/// Splits a concatenation along one axis, at constant positions, into a nest for each of its
/// inputs. Gives no nests for anything else.
std::vector<Nest> split_at_joins(const Nest& nest);

}  // namespace tenon
