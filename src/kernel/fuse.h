#pragma once

// The passes that make a graph's kernels. `driver/pipeline.cpp` has their order.

#include "kernel/fused.h"
#include "target/target.h"

namespace tenon {

/// Groups a graph's formulas into kernels, or with `merge` false makes a kernel of each.
///
/// A formula that reads its producer's elements in their own order becomes more writes of the
/// producer's nest. One that reads only within the rows of a row reduction becomes a further nest.
/// A concatenation is cut into pieces, which its inputs' producers write.
FusedGraph fuse(Graph graph, bool merge);

/// The kernel of one formula, which writes `result`.
KernelCall single_kernel(const Graph& graph, Formula formula, Value result);

/// Looks at a call's constants, and notes on their buffers what a schedule may rely on.
void note_facts_of_weights(KernelCall& call, const Uses& uses);

/// Producer-consumer tile fusion. Joins a contraction, the one kernel that reads it, and the
/// contraction that reads that, if they can be interleaved on slabs that stay in cache. That makes
/// one kernel of attention, whatever its mask, and one of an inverted residual block.
void chain_kernels(FusedGraph& fused, const Target& target);

/// Stores in the 16-bit float `type` the float32 tensors that pass from one kernel to others, where
/// products would round them anyway, or where the rounding adds no more error than theirs. The
/// kernels still compute in float32. It changes the results.
void narrow_tensors(FusedGraph& fused, DType type);

/// Sets `Stage::rounds_lhs` on each product of block-quantised weights that the target can multiply
/// as bytes.
void mark_block_products(FusedGraph& fused, const Target& target);

/// Sets `KernelBuffer::shared_row` where a table of codes or of 16-bit floats is both looked up and
/// multiplied, as a language model's tied embedding is. It is then stored once.
void mark_shared_tables(FusedGraph& fused);

/// From this many rows on, expanding compressed weights takes little of a contraction's time.
constexpr int64_t kRowsToExpandWeights = 12;

/// Sets `Stage::expands_weights` wherever a contraction may have that many rows.
void mark_weights_to_expand(FusedGraph& fused, const Target& target,
                            std::optional<DType> precision);

/// The condition on sizes under which a call is a GEMV, as in a step of decoding: a contraction
/// with one row, or one row for each of a few heads. False if it is no contraction, or if that case
/// is too unlikely or too small to deserve a kernel of its own.
Expr gemv_condition(const KernelCall& call);

/// Gives each contraction with a symbolic M a second kernel, a GEMV, for M = 1. A GEMV is bound by
/// memory, and packing a run-time operand for it would take longer than the product itself. One
/// that expands its weights also gets a kernel that does not, for a few rows.
void specialize_gemv(FusedGraph& fused);

/// Gives each large contraction with a symbolic M up to three kernels, for few rows, more and many,
/// since no one tile fills a GPU at all sizes. The host program chooses among them.
void specialize_tiles(FusedGraph& fused, const Device& gpu);

}  // namespace tenon
