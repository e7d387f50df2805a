#pragma once

#include "kernel/kernel.h"

namespace tenon {

/// If a map joins tensors along one axis, at constant places, a nest for each. Together they write
/// what it writes. Otherwise none.
std::vector<Nest> split_at_joins(const Nest& nest);

}  // namespace tenon
