#pragma once

#include <cstdint>

#include "schedule/parameters.h"
#include "target/target.h"

namespace tenon::cpu {

/// One matrix product, with typical sizes for those that are symbolic.
struct ProductSize {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int element_bytes;
  bool rows_are_fixed;
  /// Vector registers that a step needs beyond those of a plain product.
  int temporaries = 0;
  /// Whether a step holds the words of the right factor, as well as what it takes out of them.
  bool holds_words = false;
  int word_bytes = element_bytes;

  bool is_single_row() const { return rows <= 1 && rows_are_fixed; }
};

/// The accumulators in registers. The right factor is packed in panels `vectors` wide.
struct TileShape {
  int rows;
  int vectors;
  /// A single row has too few accumulators, and waits for memory, so it reads several panels at
  /// once. So does any tile whose panels are narrow because other targets share them.
  int panels = 1;
  /// The steps in one turn of the innermost loop.
  int unroll = 4;

  int all_vectors() const { return vectors * panels; }
};

/// By a cost model of the target. One row gets the panels of any number of rows, so that the two
/// can share their weights.
TileShape choose_tile(const ProductSize& size, const Target& target);

/// The same, with each of its numbers open to the decider.
TileShape decide_tile(const ProductSize& size, const Target& target, Decider& decider);

/// What a product takes with that tile, if its factors are in cache.
double product_cycles(const ProductSize& size, const TileShape& tile, const Target& target);

}  // namespace tenon::cpu
