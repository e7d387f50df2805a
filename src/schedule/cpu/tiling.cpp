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
  constexpr double kCyclesPerLoad = 0.06;
  constexpr double kCyclesPerByte = 0.001;
  if (rows == 0) return 0;
  const auto products = static_cast<double>(rows * vectors);
  const auto loads = static_cast<double>(rows + vectors);
  const auto streamed = static_cast<double>(vectors * target.vector_bytes);
  return std::max({products / 2, loads / 2, kFmaLatency, streamed / kL2BytesPerCycle}) +
         (loads * kCyclesPerLoad) + (streamed * kCyclesPerByte);
}

TileShape choose_for_many_rows(const ProductSize& size, const Target& target) {
  TileShape best{};
  double least = HUGE_VAL;
  for (int vectors = 1; vectors <= kMostTileVectors; ++vectors) {
    for (int rows = 1; rows <= std::min<int64_t>(kMostTileRows, size.rows); ++rows) {
      // The panel's vectors are held if rows share them. One register broadcasts, and without FMA
      // another holds a product.
      const int registers = (rows * vectors) + (rows > 1 ? vectors : 1) + (target.has_fma ? 1 : 2) +
                            size.temporaries + (size.holds_words ? vectors : 0);
      const double cycles = product_cycles(size, {rows, vectors}, target);
      if (registers + (rows * target.registers_for_a_row) > target.vector_registers ||
          cycles >= least)
        continue;
      least = cycles;
      best = {rows, vectors};
    }
  }
  return best;
}

}  // namespace

double product_cycles(const ProductSize& size, const TileShape& tile, const Target& target) {
  // Rows that lie a multiple of this apart share a set of the first-level cache.
  constexpr int64_t kAliasingBytes = 4096;
  constexpr int kMostAliasingRows = 4;
  constexpr double kPenaltyForAliasing = 1.03;
  const int64_t panels =
      ceil_div(size.columns * size.element_bytes, int64_t{tile.vectors} * target.vector_bytes);
  const auto tiles = [&](int64_t count, int64_t rows) {
    return static_cast<double>(count) * step_cycles(rows, tile.vectors, target);
  };
  const int64_t count = ceil_div(size.rows, tile.rows);
  const int64_t tall = size.rows % count;
  const double sweep = size.rows_are_fixed ? tiles(tall, (size.rows / count) + 1) +
                                                 tiles(count - tall, size.rows / count)
                                           : tiles(size.rows, tile.rows) / tile.rows;
  const bool aliases =
      tile.rows > kMostAliasingRows && size.depth * size.element_bytes % kAliasingBytes == 0;
  return static_cast<double>(panels * size.depth) * sweep * (aliases ? kPenaltyForAliasing : 1);
}

TileShape choose_tile(const ProductSize& size, const Target& target) {
  // Four streams read DRAM a quarter faster than one, on Zen 3.
  constexpr int64_t kStreams = 4;
  constexpr int64_t kManyRows = 96;
  if (size.rows > 1 && size.rows_are_fixed) return choose_for_many_rows(size, target);
  ProductSize planned = size;
  planned.rows = kManyRows;
  planned.rows_are_fixed = false;
  const TileShape tile = choose_for_many_rows(planned, target);
  if (!size.rows_are_fixed) return tile;
  const int vectors = tile.vectors;
  const int room = (target.vector_registers - 3 - size.temporaries) / (size.holds_words ? 2 : 1);
  const int64_t panels =
      ceil_div(size.columns * size.element_bytes, int64_t{vectors} * target.vector_bytes);
  return {1, vectors,
          static_cast<int>(std::min({kStreams, panels, int64_t{std::max(room / vectors, 1)}}))};
}

}  // namespace tenon::cpu
