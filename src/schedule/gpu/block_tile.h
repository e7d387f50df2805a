#pragma once

// One group's block of `result[M, N] = lhs[M, K] * rhs[K, N]`. `contraction.cpp` shows its loops.

#include "schedule/gpu/operands.h"

namespace tenon::gpu {

struct BlockShape {
  /// The group's block of the result.
  int64_t m;
  int64_t n;
  /// The totals that each thread holds in registers.
  int64_t thread_m;
  int64_t thread_n;
  /// The length of a K block, in chunks: 4 or 8.
  int64_t chunks = 4;
  /// How many K blocks are in shared memory at once.
  int64_t stages = 2;
  /// The instruction for tensor cores, or null.
  const MatrixInstruction* mma = nullptr;

  /// A block of which each of 2 x 2 warps computes a quarter by `mma`.
  static BlockShape for_mma(const MatrixInstruction& mma, int64_t m, int64_t n);

  int64_t stage_bytes() const { return (m + n) * chunks * loop::kChunkBytes; }
  int64_t threads_along_m() const { return m / thread_m; }
  int64_t threads_along_n() const { return n / thread_n; }
  int threads() const { return static_cast<int>(threads_along_m() * threads_along_n()); }
};

/// Writes the loops of the block with these numbers along M and N, in the matrix that `matrix`
/// binds.
void emit_block(ScheduleBuilder& builder, const Nest& nest, const FlatOperand& lhs,
                const FlatOperand& rhs, const BlockShape& shape, const Substitution& matrix,
                const Expr& row_block, const Expr& column_block);

}  // namespace tenon::gpu
