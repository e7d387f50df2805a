#pragma once

// Chooses the register tile for `result[M, N] = lhs[M, K] * rhs[K, N]`. See `micro_kernel.h`.

#include <cstdint>

#include "schedule/parameters.h"
#include "target/target.h"

namespace tenon::cpu {

/// The size of one GEMM, with estimates for symbolic sizes, and what its micro-kernel needs.
struct GemmSize {
  int64_t m;
  int64_t n;
  int64_t k_steps;
  /// The bytes of one sum, and so of a lane.
  int sum_bytes;
  bool is_m_fixed;
  /// The vector registers that a k step needs besides its operands and sums.
  int temporaries = 0;
  /// Whether a k step holds the words of the rhs in registers, as well as what it expands them to.
  bool holds_words = false;
  int word_bytes = sum_bytes;
  /// The rows that one instruction takes.
  int m_pack = 1;
  /// If not 0, the width of a panel in vectors, which another kernel's packing has fixed.
  int panel_vectors = 0;

  bool is_gemv() const { return m <= 1 && is_m_fixed; }
};

/// The sums that stay in registers: `rows` along M by `vectors * panels` vectors along N.
struct TileShape {
  int rows;
  /// The width of a panel of the packed rhs.
  int vectors;
  /// The panels that a tile reads at once. A GEMV reads several, or it would wait for memory. So
  /// does a tile whose panels are narrow because other variants share them.
  int panels = 1;
  /// The k steps in one iteration of the innermost loop.
  int unroll = 4;

  int all_vectors() const { return vectors * panels; }
};

/// Returns the tile that the cost model prefers. A GEMV gets the panel width of a symbolic M, so
/// that the two kernels can share their packed weights.
TileShape choose_tile(const GemmSize& size, const Target& target);

/// Asks the decider for each number of the tile, preferring those of `choose_tile`.
TileShape decide_tile(const GemmSize& size, const Target& target, Decider& decider);

/// The estimated cycles of a GEMM with that tile, if its operands are in cache.
double gemm_cycles(const GemmSize& size, const TileShape& tile, const Target& target);

}  // namespace tenon::cpu
