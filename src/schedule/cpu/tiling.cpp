#include "schedule/cpu/tiling.h"

#include <algorithm>
#include <cmath>

#include "support/ranges.h"

namespace tenon::cpu {
namespace {

/// Each row needs a general register for its address.
constexpr int kMostTileRows = 8;
constexpr int kMostTileVectors = 8;

/// Cycles for one step of a tile, on a core with two FMA pipes and two load ports.
double step_cycles(int64_t rows, int vectors, const Target& target) {
  constexpr double kFmaLatency = 4.5;
  constexpr double kL2BytesPerCycle = 24;
  // Among tiles that fill the pipes, the one that loads least leaves most slack.
  constexpr double kCyclesPerLoad = 0.02;
  constexpr double kCyclesPerByte = 0.002;
  if (rows == 0) return 0;
  const auto products = static_cast<double>(rows * vectors);
  const auto loads = static_cast<double>(rows + vectors);
  const auto streamed = static_cast<double>(vectors * target.vector_bytes);
  return std::max({products / 2, loads / 2, kFmaLatency, streamed / kL2BytesPerCycle}) +
         (loads * kCyclesPerLoad) + (streamed * kCyclesPerByte);
}

double product_cycles(const ProductSize& size, int rows, int vectors, const Target& target) {
  constexpr double kPenaltyOutsideL2 = 1.1;
  const int64_t panel_bytes = int64_t{vectors} * target.vector_bytes;
  const auto panels = static_cast<double>(ceil_div(size.columns * size.element_bytes, panel_bytes));
  const int64_t whole_tiles = size.rows / rows;
  const double sweep =
      size.rows_are_fixed
          ? (static_cast<double>(whole_tiles) * step_cycles(rows, vectors, target)) +
                step_cycles(size.rows % rows, vectors, target)
          : static_cast<double>(size.rows) / rows * step_cycles(rows, vectors, target);
  return panels * sweep * (panel_bytes * size.depth > target.l2_bytes / 2 ? kPenaltyOutsideL2 : 1);
}

}  // namespace

Tiling choose_tiling(const ProductSize& size, const Target& target) {
  constexpr int64_t kMostBlockRows = 256;
  Tiling best{};
  double least = HUGE_VAL;
  for (int vectors = 1; vectors <= kMostTileVectors; ++vectors) {
    for (int rows = 1; rows <= std::min<int64_t>(kMostTileRows, size.rows); ++rows) {
      // The panel's vectors are held if rows share them. One register broadcasts, and without FMA
      // another holds a product.
      const int registers = (rows * vectors) + (rows > 1 ? vectors : 1) + (target.has_fma ? 1 : 2);
      const double cycles = product_cycles(size, rows, vectors, target);
      if (registers > target.vector_registers || cycles >= least) continue;
      least = cycles;
      best.tile_rows = rows;
      best.tile_vectors = vectors;
    }
  }
  const int64_t tiles = ceil_div(size.rows, best.tile_rows);
  const int64_t most_tiles = kMostBlockRows / best.tile_rows;
  best.takes_all_panels =
      size.columns * size.depth <= target.l2_bytes / 2 / size.element_bytes && tiles > 1;
  best.streams_panels = size.columns * size.depth > target.l1_bytes / size.element_bytes;
  if (best.takes_all_panels) {
    best.block_tiles = 1;
  } else {
    best.block_tiles =
        size.rows_are_fixed ? ceil_div(tiles, ceil_div(tiles, most_tiles)) : most_tiles;
  }
  return best;
}

}  // namespace tenon::cpu
