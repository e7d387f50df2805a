#pragma once

#include "kernel/fused.h"

namespace tenon {

/// Groups a graph's formulas into kernels, or with `merge` false makes a kernel of each.
///
/// A formula that reads its producer's elements in their own order becomes more writes of the
/// producer's nest. One that reads only within the rows of a row reduction becomes a further nest.
/// A concatenation is cut into pieces, which its inputs' producers write.
FusedGraph fuse(Graph graph, bool merge);

/// The kernel of one formula, which writes `result`.
KernelCall single_kernel(const Graph& graph, Formula formula, Value result);

}  // namespace tenon
