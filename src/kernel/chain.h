#pragma once

#include "kernel/fused.h"
#include "target/target.h"

namespace tenon {

/// Joins a product, the one kernel that reads it, and the product that reads that, where they can
/// run by turns on slabs that stay in cache. That makes one kernel of attention, whatever its mask,
/// and one of an inverted residual block.
void chain_kernels(FusedGraph& fused, const Target& target);

}  // namespace tenon
