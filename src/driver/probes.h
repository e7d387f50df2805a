#pragma once

// Models that measure a machine's roofline. Each takes one float32 matrix, `x`, with any number of
// rows of `kProbeRow` elements. A profile of it gives the operations and the bytes.

#include "graph/graph.h"

namespace tenon::driver {

constexpr int64_t kProbeRow = 4096;

/// A model that does nothing but independent multiply-adds.
Graph arithmetic_probe();
/// A model that does nothing but read its input.
Graph memory_probe();

}  // namespace tenon::driver
