#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace tenon {

/// What an artefact says of itself, as JSON. `docs/artefacts.md` has the format.
std::string describe(const Graph& graph, const std::string& name, const Target& target);

}  // namespace tenon
