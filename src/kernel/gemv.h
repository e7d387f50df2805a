#pragma once

#include "kernel/fused.h"

namespace tenon {

/// The condition on sizes under which a call is a GEMV, as in a step of decoding: a contraction
/// with one row, or one row for each of a few heads. False if it is no contraction, or if that case
/// is too unlikely or too small to deserve a kernel of its own.
Expr gemv_condition(const KernelCall& call);

/// Gives each contraction with a symbolic M a second kernel, a GEMV, for M = 1. A GEMV is bound by
/// memory, and packing a run-time operand for it would take longer than the product itself.
void specialize_gemv(FusedGraph& fused);

}  // namespace tenon
