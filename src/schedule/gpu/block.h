#pragma once

#include "schedule/gpu/templates.h"

namespace tenon::gpu {

/// What a group takes of a product, and what each of its threads holds of that.
struct BlockShape {
  int64_t rows;
  int64_t columns;
  /// Of a slice.
  int64_t depth;
  int64_t thread_rows;
  int64_t thread_columns;
  /// If so, four warps multiply float16, each a quarter of the block.
  bool on_tensor_cores = false;

  int64_t down() const { return rows / thread_rows; }
  int64_t across() const { return columns / thread_columns; }
  int threads() const { return static_cast<int>(down() * across()); }
};

/// The stride of a factor's load along an axis, or a great one if it has none.
int64_t stride_of(const Operand& operand, const Expr& one);

/// Whether it is a float16 that has only been widened.
bool is_half(const Operand& operand);

/// At each step, the group copies a slice of both factors to shared memory, from which each thread
/// adds to a tile in its registers.
class BlockTile {
 public:
  BlockTile(ScheduleBuilder& builder, Nest nest, Contraction axes, const BlockShape& shape);

  /// Computes and writes one block of the matrix that `matrix` binds.
  void emit(const Substitution& matrix, const Expr& first_row, const Expr& end_row,
            const Expr& first_column);

 private:
  /// The rows or the columns.
  struct Side {
    Operand factor;
    Exprs axes;
    int64_t size;
    int buffer = -1;
    Expr first = {};
    Expr end = {};
  };

  /// The steps of the depth in one element of shared memory, and those elements in a slice.
  int64_t steps_in_a_word() const { return shape_.on_tensor_cores ? 2 : 1; }
  int64_t words() const { return shape_.depth / steps_in_a_word(); }
  Expr slot(const Side& side, const Expr& place, const Expr& word) const;
  void copy_slice(const Side& side, const Expr& first_step);
  void multiply_slice();
  void multiply_slice_on_tensor_cores();
  void write_results();

  // Within the block, of the thread's `i`th row or column.
  Expr row(const Expr& i) const;
  Expr column(const Expr& i) const;

  ScheduleBuilder& builder_;
  loop::Builder& b_;
  Nest nest_;
  Contraction axes_;
  BlockShape shape_;
  DType type_;
  Expr depth_;
  Side left_;
  Side right_;
  int totals_;
  Substitution matrix_;
};

}  // namespace tenon::gpu
