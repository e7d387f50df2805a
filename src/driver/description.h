#pragma once

#include "driver/pipeline.h"
#include "target/target.h"

namespace tenon {

/// What an artefact says of itself, as JSON. `docs/artefacts.md` has the format.
std::string describe(const Module& module, const CompileOptions& options, const Variants& variants,
                     const std::vector<std::string>& backends = {});

}  // namespace tenon
