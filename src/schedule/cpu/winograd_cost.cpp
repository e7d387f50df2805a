// The cost model that compares Winograd's transforms and the direct sum, in cycles of one core.

#include <cmath>

#include "schedule/cpu/winograd.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

double count(int64_t number) { return static_cast<double>(number); }

/// Adds the time to fetch the weights from DRAM. That overlaps the arithmetic, but neither wholly
/// hides the other, so the two are joined by a 3-norm.
double with_weights(double cycles, int64_t words, const Target& target) {
  constexpr double kNorm = 3;
  const double fetching =
      count(words * kWinogradWordBytes) / target.processor.memory_bytes_per_cycle;
  return std::pow(std::pow(cycles, kNorm) + std::pow(fetching, kNorm), 1 / kNorm);
}

int64_t count_register_tiles(const GemmSize& size, const TileShape& tile, int64_t lanes) {
  return ceil_div(size.m, tile.rows) * ceil_div(size.n, tile.all_vectors() * lanes);
}

}  // namespace

double direct_cycles(const Kernel& kernel, const WinogradConvolution& conv, const Target& target) {
  constexpr double kCyclesToStartASegment = 10;
  const Expr m = product(extents_of(conv.contraction.rows));
  const Expr k = product(extents_of(kernel.stages[0].nests[0].reduce_axes));
  const GemmSize group{.m = conv.estimate_for_one_image(m),
                       .n = conv.n() / conv.groups,
                       .k_steps = estimate_size(k) / conv.k_pack(),
                       .sum_bytes = kWinogradWordBytes,
                       .is_m_fixed = m.is_constant()};
  const TileShape tile = choose_tile(group, target);
  const int64_t taps = estimate_size(conv.axes[0].tap.extent() * conv.axes[1].tap.extent());
  const int64_t segments = count_register_tiles(group, tile, conv.instruction->n) * taps;
  const double arithmetic =
      gemm_cycles(group, tile, target) + (count(segments) * kCyclesToStartASegment);
  // A word of the direct sum holds `k_pack` bytes, or one float.
  return with_weights(arithmetic, group.n * group.k_steps / conv.k_pack(), target) *
         count(conv.groups);
}

double winograd_cycles(const WinogradPlan& plan, const Target& target) {
  constexpr double kCyclesPerTransformedVector = 2.2;
  constexpr double kCyclesToStartATile = 20;
  const int64_t lanes = plan.instruction->n;
  const GemmSize& gemm = plan.gemm;
  const double one_gemm =
      gemm_cycles(gemm, plan.tile, target) +
      (kCyclesToStartATile * count(count_register_tiles(gemm, plan.tile, lanes)));
  const double products =
      one_gemm * count(ceil_div(plan.n(), gemm.n) * plan.estimated_tiles) / count(gemm.m);
  const double passes = plan.axes[0].points() > 1 ? 2 : 1.5;
  const int64_t vectors = ceil_div(plan.groups * plan.k_steps(), lanes) + ceil_div(plan.n(), lanes);
  const double transforms =
      count(plan.estimated_tiles) * count(vectors) * passes * kCyclesPerTransformedVector;
  return with_weights(plan.points() * products, plan.weight_words, target) +
         (plan.points() * transforms);
}

double weight_transform_cycles(const Kernel& kernel, const WinogradConvolution& conv) {
  constexpr double kCyclesPerWord = 3;
  if (kernel.is_constant(conv.contraction.rhs.load().source())) return 0;
  return kCyclesPerWord * count(conv.points() * conv.k_steps() * conv.n());
}

}  // namespace tenon::cpu
