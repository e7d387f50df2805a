#pragma once

#include "driver/options.h"

namespace tenon::driver {

/// Returns an artefact's description, as JSON. `docs/artefacts.md` has the format.
std::string describe(const Module& module, const Settings& settings,
                     const std::vector<std::string>& backends = {});

/// Throws unless each output that `state` names can become its input in a session's next run. An
/// input applies to each entry that has it.
void check_state(const Module& module, const std::map<std::string, std::string>& state);

}  // namespace tenon::driver
