#pragma once

#include "kernel/fused.h"
#include "target/target.h"

namespace tenon {

/// Producer-consumer tile fusion. Joins a contraction, the one kernel that reads it, and the
/// contraction that reads that, if they can be interleaved on slabs that stay in cache. That makes
/// one kernel of attention, whatever its mask, and one of an inverted residual block.
void chain_kernels(FusedGraph& fused, const Target& target);

}  // namespace tenon
