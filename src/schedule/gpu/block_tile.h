#pragma once

// One group's block of `result[M, N] = lhs[M, K] * rhs[K, N]`. `contraction.cpp` shows its loops.

#include "schedule/gpu/templates.h"

namespace tenon::gpu {

struct BlockShape {
  /// The group's block of the result, and the length of a K block.
  int64_t m;
  int64_t n;
  int64_t k;
  /// The totals that each thread holds in registers.
  int64_t thread_m;
  int64_t thread_n;
  /// The instruction for tensor cores, or null.
  const MatrixInstruction* mma = nullptr;

  /// A block of which each of 2 x 2 warps computes a quarter by `mma`.
  static BlockShape for_mma(const MatrixInstruction& mma, int64_t m, int64_t n);

  int64_t threads_along_m() const { return m / thread_m; }
  int64_t threads_along_n() const { return n / thread_n; }
  int threads() const { return static_cast<int>(threads_along_m() * threads_along_n()); }
};

/// The estimated stride of an operand's load along an axis, or `kLargestSize` if it has none.
int64_t stride_of(const Operand& operand, const Expr& one);

/// Writes the loops of one block.
class BlockTile {
 public:
  BlockTile(ScheduleBuilder& builder, Nest nest, Contraction contraction, const BlockShape& shape);

  /// Computes and writes one block of the matrix that `matrix` binds.
  void emit(const Substitution& matrix, const Expr& first_row, const Expr& end_row,
            const Expr& first_column);

 private:
  /// The lhs with the axes of M, or the rhs with the axis of N.
  struct Side {
    Operand operand;
    Exprs axes;
    /// The block's rows or columns.
    int64_t size;
    /// The K block in shared memory.
    int buffer = -1;
    /// Where the block starts along those axes, and where the valid range ends.
    Expr first = {};
    Expr end = {};
  };

  /// The elements along K in one word of shared memory.
  int64_t k_pack() const;
  /// The words along K in a K block.
  int64_t words() const { return shape_.k / k_pack(); }
  Expr slot(const Side& side, const Expr& place, const Expr& word) const;
  void copy_k_block(const Side& side, const Expr& first_k);
  void multiply_k_block();
  void multiply_k_block_by(const MatrixInstruction& mma);
  void write_results();

  /// The position in the block of the thread's `i`th row or column.
  Expr row(const Expr& i) const;
  Expr column(const Expr& i) const;

  ScheduleBuilder& builder_;
  loop::Builder& b_ = builder_.b;
  Nest nest_;
  Contraction contraction_;
  BlockShape shape_;
  DType type_ = nest_.term.type();
  Expr k_ = product(extents_of(nest_.reduce_axes));
  Side lhs_{contraction_.lhs, contraction_.rows, shape_.m};
  Side rhs_{contraction_.rhs, {contraction_.column}, shape_.n};
  int totals_ =
      b_.add_buffer("totals", type_, shape_.thread_m* shape_.thread_n, loop::Buffer::Space::Stack);
  Substitution matrix_;
};

}  // namespace tenon::gpu
