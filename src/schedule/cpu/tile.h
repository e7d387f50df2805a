#pragma once

// The register tile of `result[M, N] += lhs[M, K] * rhs[K, N]`: a few rows of M by a few vectors of
// N, summed along K. `micro_kernel.h` defines words and k steps.

#include "schedule/cpu/micro_kernel.h"
#include "schedule/cpu/tiling.h"

namespace tenon::cpu {

/// A stream of software prefetches from `start` on, spread over a K loop.
struct Prefetch {
  int buffer;
  Expr start;
  /// The elements that the stream advances in each k step.
  Expr rate;
};

/// A stretch of K along which both operands are evenly spaced, so that one loop covers it.
struct KSegment {
  Expr k_steps;
  /// A view of the lhs for each of the tile's rows.
  std::vector<int> rows;
  Expr lhs_stride;
  /// The packed rhs, and the segment's start in each of the tile's panels.
  int rhs;
  Exprs rhs_starts;
  std::vector<Prefetch> prefetches = {};
  std::function<Expr(const Expr& column)> zero_point = [](const Expr&) { return 0; };
  /// If set, the segment's sums start from 0, and this function returns each new total.
  std::function<Expr(int row, const Expr& column, const Expr& sum, const Expr& total)>
      dequantize_and_accumulate = {};
  /// Set for blocked summation, to the number of k steps before this segment.
  std::optional<Expr> k_steps_before = {};
};

/// The accesses of a contraction's epilogue that differ for each row and are contiguous along N.
/// Stores are given as loads.
Exprs streamed_by_epilogue(const Nest& nest, const Contraction& contraction);

/// Writes the loops of a register tile. Each k step broadcasts an lhs element of each row, and
/// multiplies it by a few vectors of the rhs.
class Tile {
 public:
  /// `micro_kernel` must outlive the tile.
  Tile(ScheduleBuilder& builder, const TileShape& shape, const MicroKernel& micro_kernel);

  int panel_width() const { return shape_.vectors * lanes_; }
  /// The columns of all the panels that the tile reads at once.
  int columns() const { return shape_.panels * panel_width(); }
  /// The number of tiles that cover `m` rows.
  Expr count_for(const Expr& m) const { return ceil_div(m, shape_.rows); }

  /// An even division of M among tiles, which leaves no short tile at the end. Each tile has
  /// `least` rows, and the first `taller` tiles have one more.
  struct Split {
    Expr least;
    Expr taller;
  };

  /// Emits a division, so call it outside the loops over tiles.
  Split split(const Expr& m);
  /// The first row of tile `number`, and its height.
  std::pair<Expr, Expr> locate(const Expr& number, const Split& split);
  /// Emits a branch for each height that tile `number` may have, and calls `body` in each. Returns
  /// the tile's first row and its height. A tile below `lowest` rows takes that many, so its
  /// operands and results must have room for them.
  std::pair<Expr, Expr> branch_on_height(
      const Expr& number, const Split& split,
      const std::function<void(const Expr& first, int height)>& body, int lowest = 1);

  /// Adds a view of a row of the lhs, or of `padding` where `inside` is false.
  int row_at(int buffer, const Expr& start, const Expr& inside = boolean(true), int padding = -1);
  void clear(int height);
  /// Adds a segment's products to the totals.
  void accumulate(const KSegment& segment);
  /// Ends a blocked summation of `k_steps` in all, by adding the finished blocks to the totals.
  void finish_blocked_sum(int height, const Expr& k_steps);
  /// Calls `body` in lanes for each of the totals.
  void for_each(int height,
                const std::function<void(int row, const Expr& column, const Expr& total)>& body);
  /// Copies the totals to rows of memory.
  void save(int height, int buffer, const Expr& start, const Expr& row_stride);
  void restore(int height, int buffer, const Expr& start, const Expr& row_stride);

  /// The rate at which `elements` are prefetched within `k_steps`, up to a limit.
  Expr prefetch_rate(const Expr& elements, const Expr& k_steps);

  // The parts from which `MicroKernel::emit_k_loop` builds its loop.

  /// The position of a sum in the tile's buffers.
  Expr slot(int row, const Expr& column) const { return row * columns() + column; }
  /// Emits the loop over `count` k steps from `first`, with its prefetches. `body` emits a few.
  void unrolled_k_loop(const KSegment& segment, const Expr& first, const Expr& count,
                       const std::function<void(const Expr& first, int64_t steps)>& body);
  /// Emits that loop with the micro-kernel's `multiply`.
  void emit_k_steps(const KSegment& segment, int sums, const Expr& first, const Expr& count);
  /// Emits the segment's prefetches for `count` k steps from `first`.
  void prefetch(const KSegment& segment, const Expr& first, int64_t count);
  /// Emits one substep, in lanes. `sums` and the result have an element for each row and vector.
  /// Each of `rows` has the lhs of its row from k step `row_start` on.
  Exprs multiply(const KSegment& segment, const std::vector<int>& rows, const Expr& k_step,
                 int substep, const Expr& lane, const Exprs& sums, const Expr& row_start = 0);

 private:
  /// Emits a loop over the segment's k steps, in stretches of at most `length`.
  void for_each_stretch(const KSegment& segment, int64_t length,
                        const std::function<void(const Expr& first, const Expr& count)>& body);
  std::vector<int> hold_lhs(const KSegment& segment, const Expr& first, int64_t steps);
  void emit_k_step(const KSegment& segment, const std::vector<int>& rows, const Expr& row_start,
                   const Expr& k_step, int sums);
  void emit_blocked_sum(const KSegment& segment, const Expr& k_steps_before);

  loop::Builder& b_;
  const Processor& processor_;
  TileShape shape_;
  const MicroKernel& micro_kernel_;
  int lanes_;
  int totals_;
  /// The scratch buffer in which a blocked summation adds up its finished blocks.
  std::optional<int> finished_blocks_;
};

}  // namespace tenon::cpu
