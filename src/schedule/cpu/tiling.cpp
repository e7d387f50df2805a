#include "schedule/cpu/tiling.h"

#include <algorithm>
#include <cmath>

#include "support/ranges.h"
#include "support/text.h"

namespace tenon::cpu {
namespace {

/// Each row needs a general register for its address.
constexpr int kMostTileRows = 8;
constexpr int kMostTileVectors = 8;
/// Four streams read DRAM a quarter faster than one, on Zen 3.
constexpr int kStreams = 4;

/// The cycles of one k step of a tile, on a core with two load ports. Every micro-kernel is
/// modelled as one `fma` for each sum, since only the ranking of tiles matters.
double k_step_cycles(int64_t rows, int vectors, int m_pack, const MatrixInstruction& fma,
                     const Target& target) {
  constexpr double kFmaLatency = 4.5;
  constexpr double kL2BytesPerCycle = 24;
  // Among tiles that fill the pipes, the one that loads least leaves most slack.
  constexpr double kCyclesPerLoad = 0.06;
  constexpr double kCyclesPerByte = 0.001;
  if (rows == 0) return 0;
  const auto products = static_cast<double>(round_up(rows, m_pack) * vectors);
  const auto loads = static_cast<double>(ceil_div(rows, m_pack) + (int64_t{vectors} * m_pack));
  const auto streamed = static_cast<double>(vectors * target.processor.vector_bytes);
  return std::max({products * fma.cycles, loads / 2, kFmaLatency, streamed / kL2BytesPerCycle}) +
         (loads * kCyclesPerLoad) + (streamed * kCyclesPerByte);
}

int most_rows(int vectors, const GemmSize& size, const Target& target) {
  // The sums of two rows share their vectors, and so do the rows' lhs elements. The rhs passes
  // through two registers.
  if (size.m_pack > 1) {
    return (target.processor.vector_registers - 2) / ((vectors * size.m_pack) + 1) * size.m_pack;
  }
  // Besides the sums, registers hold the rhs vectors that the rows share, one broadcast lhs
  // element, and without FMA one product.
  const int others = vectors + (target.processor.has_fma ? 1 : 2) + size.temporaries +
                     (size.holds_words ? vectors : 0);
  return (target.processor.vector_registers - others) /
         (vectors + target.processor.registers_for_a_row);
}

int64_t count_panels(const GemmSize& size, int vectors, const Target& target) {
  return ceil_div(size.n * size.sum_bytes, int64_t{vectors} * target.processor.vector_bytes);
}

int most_panels(int vectors, const GemmSize& size, const Target& target) {
  const int room = (target.processor.vector_registers - 3 - size.temporaries) /
                   (size.holds_words ? 2 : size.m_pack);
  return static_cast<int>(
      std::max<int64_t>(std::min<int64_t>(count_panels(size, vectors, target), room / vectors), 1));
}

/// The width of a panel in vectors, or 0 if it is free. One that variants share is a cache line.
int fixed_panel_vectors(const GemmSize& size, const Target& target) {
  if (size.panel_vectors > 0) return size.panel_vectors;
  return target.shares_panels ? kCacheLine / target.processor.vector_bytes : 0;
}

TileShape choose_for_many_rows(const GemmSize& size, const Target& target) {
  const int fixed = fixed_panel_vectors(size, target);
  const int step = std::max(fixed, 1);
  TileShape best{1, step};
  double least = HUGE_VAL;
  for (int vectors = step; vectors <= kMostTileVectors; vectors += step) {
    const int most = std::min(kMostTileRows, most_rows(vectors, size, target));
    const int64_t tallest = std::min<int64_t>(most, round_up(size.m, size.m_pack));
    for (int rows = size.m_pack; rows <= tallest; rows += size.m_pack) {
      const double cycles = gemm_cycles(size, {rows, vectors}, target);
      if (cycles >= least) continue;
      least = cycles;
      best = fixed > 0 ? TileShape{rows, step, vectors / step} : TileShape{rows, vectors};
    }
  }
  return best;
}

}  // namespace

double gemm_cycles(const GemmSize& size, const TileShape& tile, const Target& target) {
  // Rows that lie a multiple of this apart share a set of the first-level cache.
  constexpr int64_t kAliasingBytes = 4096;
  constexpr int kMostAliasingRows = 4;
  constexpr double kPenaltyForAliasing = 1.03;
  const int vectors = size.is_gemv() ? tile.vectors : tile.all_vectors();
  const int64_t panels = count_panels(size, vectors, target);
  const MatrixInstruction& fma = *target.find_instruction({DType::Float32, DType::Float32});
  const auto tiles = [&](int64_t count, int64_t rows) {
    return static_cast<double>(count) * k_step_cycles(rows, vectors, size.m_pack, fma, target);
  };
  const int64_t count = ceil_div(size.m, tile.rows);
  const int64_t tall = size.m % count;
  const double sweep = size.is_m_fixed
                           ? tiles(tall, (size.m / count) + 1) + tiles(count - tall, size.m / count)
                           : tiles(size.m, tile.rows) / tile.rows;
  const bool aliases =
      tile.rows > kMostAliasingRows && size.k_steps * size.sum_bytes % kAliasingBytes == 0;
  return static_cast<double>(panels * size.k_steps) * sweep * (aliases ? kPenaltyForAliasing : 1);
}

TileShape choose_tile(const GemmSize& size, const Target& target) {
  constexpr int64_t kManyRows = 96;
  if (size.m > 1 && size.is_m_fixed) return choose_for_many_rows(size, target);
  GemmSize planned = size;
  planned.m = kManyRows;
  planned.is_m_fixed = false;
  const TileShape tile = choose_for_many_rows(planned, target);
  if (!size.is_m_fixed) return tile;
  return {1, tile.vectors, std::min(kStreams, most_panels(tile.vectors, size, target))};
}

TileShape decide_tile(const GemmSize& size, const Target& target, Decider& decider) {
  constexpr int kTallest = 14;
  const auto choose = [&](std::string_view name, int preferred, int64_t most,
                          std::string_view limit) {
    return static_cast<int>(decider.choose(name, preferred, iota(1, most + 1), limit));
  };
  const TileShape preferred = choose_tile(size, target);
  int widest = static_cast<int>(std::min<int64_t>(kMostTileVectors, count_panels(size, 1, target)));
  while (widest > 1 && most_rows(widest, size, target) < 1) --widest;
  TileShape tile{1, choose("vectors", preferred.vectors, widest,
                           "a tile must fit both the columns and the registers")};
  const std::string limit = text("the target has {} vector registers, and the tile is {} wide",
                                 target.processor.vector_registers, tile.vectors);
  if (size.is_gemv()) {
    const int most = most_panels(tile.vectors, size, target);
    tile.panels = choose("panels", std::min(kStreams, most), std::min(most, 2 * kStreams), limit);
  } else {
    if (fixed_panel_vectors(size, target) > 0) {
      tile.panels = choose("panels", tile.vectors == preferred.vectors ? preferred.panels : 1,
                           widest / tile.vectors, limit);
    }
    int most = std::clamp(most_rows(tile.all_vectors(), size, target), 1, kTallest);
    const bool is_short = size.is_m_fixed && size.m < most;
    if (is_short) most = static_cast<int>(size.m);
    tile.rows =
        choose("rows",
               tile.all_vectors() == preferred.all_vectors() ? std::min(preferred.rows, most)
                                                             : std::min(most, kMostTileRows),
               most, is_short ? "the product has no more" : limit);
  }
  // A GEMV's k steps are long already, so it unrolls only those that share a cache line.
  const int step_bytes = tile.vectors * target.processor.lanes_of(size.sum_bytes) * size.word_bytes;
  if (size.is_gemv() && tile.panels > 1)
    tile.unroll = std::clamp(kCacheLine / step_bytes, 1, tile.unroll);
  if (target.processor.hoists_loads) tile.unroll = 1;
  tile.unroll =
      size.holds_words ? 1 : static_cast<int>(decider.choose("unroll", tile.unroll, {1, 2, 4, 8}));
  decider.note("product_rows", static_cast<double>(size.m));
  decider.note("product_columns", static_cast<double>(size.n));
  decider.note("product_depth", static_cast<double>(size.k_steps));
  decider.note("tile_sums", tile.rows * tile.all_vectors());
  if (size.m > 0)
    decider.note("tile_cycles",
                 gemm_cycles(size, tile, target) / gemm_cycles(size, preferred, target));
  return tile;
}

}  // namespace tenon::cpu
