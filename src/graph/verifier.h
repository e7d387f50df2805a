#pragma once

#include "graph/module.h"

namespace tenon {

/// Throws an internal error unless each value is defined once and before its uses, each symbol is
/// bound before its uses, and the nodes agree with the types of their values.
void verify(const Graph& graph, const std::vector<Function>& functions = {});

}  // namespace tenon
