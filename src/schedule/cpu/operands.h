#pragma once

#include "schedule/cpu/packed_lhs.h"
#include "schedule/cpu/tile.h"

namespace tenon::cpu {

/// The `lhs[M, K]` and `rhs[K, N]` of a contraction, laid out for its micro-kernel. A plan reads
/// the sizes. Emission then calls `allocate`, and the functions after it.
///
/// A row of the lhs is given as a substitution that binds the axes of the batch and of M, the K
/// block, and the row's slot if the lhs is packed. Panels are numbered through the whole batch.
class Operands {
 public:
  /// Chooses the micro-kernel.
  Operands(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction);
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;

  const MicroKernel& micro_kernel() const { return *choice_.micro_kernel; }
  /// The k steps in all of K, which is the number of words in a column of the rhs.
  const Expr& k_steps() const { return k_steps_; }
  int word_bytes() const { return byte_size(word_.type()); }
  /// Null if the lhs is read in place.
  PackedLhs* packed_lhs() const { return packed_lhs_.get(); }
  /// The number that the count of K blocks must divide, if K can be cut into blocks.
  std::optional<int64_t> blockable_extent() const;

  /// Packs the rhs in panels, makes room for `rows` packed rows of the lhs, and cuts K into the
  /// blocks that the axis `k_block` counts.
  void allocate(int panel_width, int64_t rows, const Expr& k_block);

  Expr k_steps_in_block() const { return product(extents_of(lhs_.k_axes)); }

  /// Returns the prefetches for a segment, given the k steps before it in its K block.
  using Prefetcher = std::function<std::vector<Prefetch>(const KSegment&, const Expr& before)>;
  /// Emits the loops over the segments of one K block, which add to the tile's totals.
  void multiply(Tile& tile, const std::vector<Substitution>& rows, const Exprs& panels,
                const Expr& k_block, const Prefetcher& prefetcher);

  /// For a fixed-point lhs: if `row` has an outlier, computes its totals again in float32, and
  /// stores them from `start` in `buffer`.
  void redo_in_floats(const Substitution& row, const Exprs& panels, int buffer, const Expr& start);

 private:
  /// A zero point or a scale of the rhs.
  struct Parameter {
    /// Undefined if the rhs has no such parameter.
    Expr value;
    /// Unless the value is a constant, a buffer `[panel, segment, column]`.
    std::optional<int> packed = {};
  };

  Parameter pack_parameter(const Expr& value);
  Expr read(const Parameter& parameter, const Expr& position) const;
  void add_dequantization(KSegment& segment, const Expr& number,
                          const std::vector<Substitution>& rows, const Exprs& panels);

  ScheduleBuilder& builder_;
  loop::Builder& b_;
  const Contraction& contraction_;
  MicroKernelChoice choice_;
  std::unique_ptr<PackedLhs> packed_lhs_;
  /// The lhs as the tiles read it, packed or not. The last of its `k_axes` counts k steps.
  LhsRows lhs_;
  /// The word of the rhs at each point of those axes.
  Expr word_;
  Expr k_steps_;

  // `allocate` sets these.
  int panel_width_ = 0;
  int rhs_ = -1;
  int padding_ = -1;
  Parameter scale_;
  Parameter zero_point_;
};

}  // namespace tenon::cpu
