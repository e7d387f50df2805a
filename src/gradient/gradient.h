#pragma once

#include <optional>

#include "graph/module.h"

namespace tenon {

/// Gives an entry, by default the first, further outputs: for each of the inputs named, the
/// gradient of one output with respect to it, by reverse-mode differentiation. That output is a
/// float with one element, and need not be named if it is the only one. The gradient for `x` is
/// named `d_x`, or if that is taken `d_d_x`.
Module differentiate(Module module, const std::vector<std::string>& inputs,
                     const std::optional<std::string>& output,
                     const std::optional<std::string>& entry);

}  // namespace tenon
