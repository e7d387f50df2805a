#pragma once

#include "kernel/fused.h"

namespace tenon {

/// Looks at a call's constants, and notes on their buffers what a schedule may rely on.
void note_facts_of_weights(KernelCall& call, const Uses& uses);

}  // namespace tenon
