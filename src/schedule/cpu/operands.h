#pragma once

#include "schedule/cpu/packed_lhs.h"
#include "schedule/cpu/packed_rhs.h"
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
  Operands(ScheduleBuilder& builder, const Stage& stage, const Contraction& contraction);
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;

  const MicroKernelChoice& choice() const { return choice_; }
  const MicroKernel& micro_kernel() const { return *choice_.micro_kernel; }
  /// The micro-kernel's k steps in all of K, and the size of its words.
  const Expr& k_steps() const { return k_steps_; }
  int word_bytes() const;
  /// Null if the lhs is read in place.
  PackedLhs* packed_lhs() const { return packed_lhs_.get(); }
  /// The rhs as it is stored, which may be for another micro-kernel.
  const PackedRhs& packed_rhs() const { return rhs_; }
  bool expands_rhs() const { return choice_.stored != nullptr; }
  /// The number that the count of K blocks must divide, if K can be cut into blocks.
  std::optional<int64_t> blockable_extent() const;

  /// Packs the rhs in panels, of which a tile reads `panels` at once. Makes room for `rows` packed
  /// rows of the lhs, and cuts K into the blocks that the axis `k_block` counts.
  void allocate(int panel_width, int panels, int64_t rows, const Expr& k_block);

  int lhs_buffer() const { return lhs_.buffer; }
  Expr k_steps_in_block() const { return product(extents_of(lhs_.k_axes)); }
  /// Where the packed rhs holds a panel's words from one of the micro-kernel's k steps on.
  Expr stored_position(const Expr& panel, const Expr& k_step) const;
  /// The words of the packed rhs that one of those k steps takes, rounded up.
  int stored_words_in_k_step() const;

  /// If the rhs is to be expanded, emits that for one K block of these panels.
  void expand_rhs(const Exprs& panels, const Expr& k_block);
  /// The buffer whose words the micro-kernel reads, and where that K block starts for each panel.
  std::pair<int, Exprs> rhs_block(const Exprs& panels, const Expr& k_block) const;

  /// Returns the prefetches for a segment, given the k steps before it in its K block.
  using Prefetcher = std::function<std::vector<Prefetch>(const Expr& before)>;
  /// Emits the loops over the segments of one K block, which add to the tile's totals.
  void multiply(Tile& tile, const std::vector<Substitution>& rows, const Exprs& panels,
                const Expr& k_block, const Prefetcher& prefetcher);

  /// For a fixed-point lhs: if `row` has an outlier, computes its totals again in float32, and
  /// stores them from `start` in `buffer`.
  void redo_in_floats(const Substitution& row, const Exprs& panels, int buffer, const Expr& start);

 private:
  /// How many of the micro-kernel's words are expanded together, from whole stored words.
  int words_expanded_together() const;
  Expr expanded_word(const Exprs& weights, int number) const;
  void add_dequantization(KSegment& segment, const Exprs& point,
                          const std::vector<Substitution>& rows, const Exprs& panels);

  ScheduleBuilder& builder_;
  loop::Builder& b_;
  MicroKernelChoice choice_;
  std::unique_ptr<PackedLhs> packed_lhs_;
  /// The lhs as the tiles read it, packed or not. The last of its `k_axes` counts k steps.
  LhsRows lhs_;
  PackedRhs rhs_;
  Expr k_steps_;

  // `allocate` sets these.
  int panel_width_ = 0;
  int padding_ = -1;
  /// Whether a tile skips each segment that lies in padding for all its rows.
  bool skips_padding_ = false;
  /// Scratch memory for one K block of a tile's panels, if the rhs is expanded.
  int expanded_ = -1;
};

}  // namespace tenon::cpu
