#pragma once

#include "graph/module.h"

namespace tenon::driver {

/// Throws unless each output that `state` names can become its input in a session's next run. An
/// input applies to each entry that has it.
void check_state(const Module& module, const std::map<std::string, std::string>& state);

}  // namespace tenon::driver
