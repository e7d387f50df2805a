#pragma once

#include "driver/options.h"

namespace tenon::driver {

/// Returns an artefact's description, as JSON. `docs/artefacts.md` has the format.
std::string describe(const Module& module, const Settings& settings,
                     const std::vector<std::string>& backends = {});

}  // namespace tenon::driver
