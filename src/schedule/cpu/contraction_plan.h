#pragma once

#include "schedule/cpu/operands.h"

namespace tenon::cpu {

/// The decisions from which `contraction.cpp` writes `result[M, N] = lhs[M, K] * rhs[K, N]`.
struct ContractionPlan {
  enum class Order : uint8_t {
    /// M is 1. A task streams a few panels of the rhs at once.
    Gemv,
    /// A task takes one tile of rows through all the panels, which must then stay in cache.
    RowsOutside,
    /// A task takes a block of tiles through one panel, and prefetches the next panel.
    ColumnsOutside,
  };

  /// The rows of one matrix, or of a chain's part of it.
  Expr m;
  TileShape tile;
  Order order = Order::RowsOutside;
  /// The most tiles of rows that a task takes.
  int64_t block_tiles = 1;
  /// The number of blocks that K is cut into, so that a block of a panel stays in cache.
  int64_t k_blocks = 1;
  bool prefetches_rhs = false;
  /// If set, the rate of prefetching is a constant, which suits a block of this many tiles.
  std::optional<int64_t> prefetch_tiles = {};
  bool prefetches_results = false;
  /// Whether the epilogue is applied to each accumulator in its register, or in a loop over a copy.
  bool unrolls_epilogue = false;
};

/// Asks the builder's decider for each choice, offering what a model of the caches prefers.
ContractionPlan plan_contraction(ScheduleBuilder& builder, const Nest& nest,
                                 const Contraction& contraction, const Operands& operands);

}  // namespace tenon::cpu
