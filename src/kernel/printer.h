#pragma once

#include "kernel/kernel.h"

namespace tenon {

/// As `to_string`, but the symbols in `numbered` appear by their positions there, not their names.
std::string print_kernel(const Kernel& kernel, const Exprs& numbered);

}  // namespace tenon
