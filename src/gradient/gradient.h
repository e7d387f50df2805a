#pragma once

#include <optional>

#include "graph/module.h"

namespace tenon {

/// Reverse-mode automatic differentiation. Adds outputs to an entry, by default the first: the
/// gradient of `output` with respect to each of `inputs`. `output` must be a float with one
/// element, and may be omitted if it is the only one. The gradient for `x` is named `d_x`, or
/// `d_d_x` if that name is taken.
Module differentiate(Module module, const std::vector<std::string>& inputs,
                     const std::optional<std::string>& output,
                     const std::optional<std::string>& entry);

}  // namespace tenon
