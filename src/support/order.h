#pragma once

#include <cstddef>
#include <vector>

namespace tenon {

/// The items' numbers, each after its predecessors and otherwise as low as can be. Those that
/// depend on a cycle are left out.
std::vector<size_t> dependency_order(const std::vector<std::vector<size_t>>& predecessors);

}  // namespace tenon
