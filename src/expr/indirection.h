#pragma once

#include "expr/expr.h"

namespace tenon {

/// Whether there is a long chain of loads that each give the next one's index, as in a walk down a
/// tree. Such code is bound by latency, unless several vectors are in flight.
bool chases_indices(const Exprs& roots);

}  // namespace tenon
