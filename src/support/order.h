#pragma once

#include <cstddef>
#include <vector>

namespace tenon {

/// A topological sort (Kahn's algorithm) of numbered items, which takes the lowest ready number
/// first. Items that depend on a cycle are left out.
std::vector<size_t> dependency_order(const std::vector<std::vector<size_t>>& predecessors);

}  // namespace tenon
