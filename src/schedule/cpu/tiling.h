#pragma once

#include <cstdint>

#include "target/target.h"

namespace tenon::cpu {

/// One matrix product of a contraction, with typical sizes for those that are symbolic.
struct ProductSize {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int element_bytes;
  bool rows_are_fixed;
};

/// The parameters of the contraction template.
struct Tiling {
  /// The accumulators in registers. The right factor is packed in panels one tile wide.
  int tile_rows;
  int tile_vectors;
  /// A task sweeps this many tiles of rows over each of its panels.
  int64_t block_tiles;
  /// Whether a task takes all the panels, which then stay in cache, or takes one and prefetches the
  /// next.
  bool takes_all_panels;
  /// Whether panels pass through the first-level cache, and so are prefetched into it.
  bool streams_panels;
};

/// By a cost model of the target.
Tiling choose_tiling(const ProductSize& size, const Target& target);

}  // namespace tenon::cpu
