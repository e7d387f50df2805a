#pragma once

#include "kernel/kernel.h"

namespace tenon {

/// Whether a kernel may run with denormals flushed to zero. On some processors they make a
/// contraction 30 times slower, and a trained model's dead channels are full of them.
///
/// Changing the mode for each tile would cost too much, so what is fused with a contraction runs in
/// its mode. That is allowed where flushing cannot change the result by more than a denormal, as in
/// a bias, a residual, an activation or a softmax.
bool may_flush_denormals(const Kernel& kernel);

}  // namespace tenon
