// The Winograd template's decisions: whether to use it, each axis's transform, and the blocking.
// A cost model compares the transforms and the direct sum, in cycles of one core.

#include <cmath>

#include "schedule/cpu/lhs_rows.h"
#include "schedule/cpu/winograd.h"
#include "support/ranges.h"
#include "support/text.h"

namespace tenon::cpu {
namespace {

using Axes = std::array<SpatialAxis, 2>;
/// The candidates for one axis, which differ in their transform and their groups of taps.
using Candidates = std::vector<SpatialAxis>;

/// Words of the transformed weights, and sums, take this many bytes.
constexpr int kWordBytes = 4;

double count(int64_t number) { return static_cast<double>(number); }

/// Adds the time to fetch the weights from DRAM. That overlaps the arithmetic, but neither wholly
/// hides the other, so the two are joined by a 3-norm.
double with_weights(double cycles, int64_t words, const Target& target) {
  constexpr double kNorm = 3;
  const double fetching = count(words * kWordBytes) / target.processor.memory_bytes_per_cycle;
  return std::pow(std::pow(cycles, kNorm) + std::pow(fetching, kNorm), 1 / kNorm);
}

int64_t count_register_tiles(const GemmSize& size, const TileShape& tile, int64_t lanes) {
  return ceil_div(size.m, tile.rows) * ceil_div(size.n, tile.all_vectors() * lanes);
}

/// `conv` multiplies float32 or integers. The direct sum of floats takes `precision`, if that is
/// set.
double direct_cycles(const Kernel& kernel, const WinogradConvolution& conv, const Target& target,
                     std::optional<DType> precision) {
  constexpr double kCyclesToStartASegment = 10;
  const MatrixInstruction& instruction =
      precision ? *target.find_instruction({*precision, *precision}) : *conv.instruction;
  const double gain = conv.instruction->cycles_per_product() / instruction.cycles_per_product();
  const Expr m = product(extents_of(conv.contraction.rows));
  const Expr k = product(extents_of(kernel.stages[0].nests[0].reduce_axes));
  const GemmSize group{.m = conv.estimate_for_one_image(m),
                       .n = conv.n() / conv.groups,
                       .k_steps = estimate_size(k) / conv.k_pack(),
                       .sum_bytes = kWordBytes,
                       .is_m_fixed = m.is_constant()};
  const TileShape tile = choose_tile(group, target);
  const int64_t taps = estimate_size(conv.axes[0].tap.extent() * conv.axes[1].tap.extent());
  const int64_t segments = count_register_tiles(group, tile, conv.instruction->n) * taps;
  const double share = 1 - skippable_share(kernel, kernel.stages[0].nests[0], conv.contraction);
  const double arithmetic =
      share * (gemm_cycles(group, tile, target) + (count(segments) * kCyclesToStartASegment)) /
      gain;
  const int weight_bytes = conv.is_integer() ? 1 : byte_size(instruction.rhs);
  return with_weights(arithmetic, group.n * estimate_size(k) * weight_bytes / kWordBytes, target) *
         count(conv.groups);
}

double winograd_cycles(const WinogradPlan& plan, const Target& target) {
  constexpr double kCyclesPerTransformedVector = 2.2;
  // The transforms for bfloat16 have four points, so they only add. They also store half the bytes.
  constexpr double kShareWhenRounded = 0.5;
  constexpr double kCyclesToStartATile = 20;
  const int64_t lanes = plan.instruction->n;
  const GemmSize& gemm = plan.gemm;
  const double one_gemm =
      gemm_cycles(gemm, plan.tile, target) +
      (kCyclesToStartATile * count(count_register_tiles(gemm, plan.tile, lanes)));
  const double products =
      one_gemm * count(ceil_div(plan.n(), gemm.n) * plan.estimated_tiles) / count(gemm.m);
  const double passes = plan.axes[0].points() > 1 ? 2 : 1.5;
  const int64_t words = plan.groups * plan.k() * byte_size(plan.transform_type()) / kWordBytes;
  const int64_t vectors = ceil_div(words, lanes) + ceil_div(plan.n(), lanes);
  const double transforms = count(plan.estimated_tiles) * count(vectors) * passes *
                            kCyclesPerTransformedVector *
                            (plan.is_rounded() ? kShareWhenRounded : 1);
  return with_weights(plan.points() * products, plan.weight_words, target) +
         (plan.points() * transforms);
}

/// The cycles that each run spends on transforming the weights, which is 0 for constant ones.
double weight_transform_cycles(const Kernel& kernel, const WinogradConvolution& conv) {
  constexpr double kCyclesPerWord = 3;
  if (kernel.is_constant(conv.contraction.rhs.load().source())) return 0;
  return kCyclesPerWord * count(conv.points() * conv.k_steps() * conv.n());
}

/// Rounding errors grow fast with the number of points, and multiply over two axes.
int most_points(const WinogradConvolution& conv) {
  if (conv.is_integer() || conv.is_rounded()) return 4;
  return conv.axes[0].tap.extent() == 1 ? 8 : 6;
}

Candidates candidates_for(const WinogradConvolution& conv, SpatialAxis axis) {
  const int64_t taps = axis.tap.extent().bounds().low;
  if (taps == 1) return {axis};
  const int64_t most_groups = conv.groups == 1 ? taps / 2 : std::min<int64_t>(taps / 2, 1);
  Candidates result;
  for (axis.tap_groups = 1; axis.tap_groups <= most_groups; ++axis.tap_groups) {
    const int each = static_cast<int>(ceil_div(taps, axis.tap_groups));
    for (int points = 4; points <= most_points(conv); points += 2) {
      if (points <= each) continue;
      axis.transform = {points - each + 1, each};
      result.push_back(axis);
    }
  }
  return result;
}

/// Cuts N into equal blocks of whole vectors, narrow enough for a task's products to stay in cache.
int64_t choose_block_columns(int64_t n, int64_t lanes) {
  constexpr int64_t kMost = 96;
  constexpr int64_t kLeast = 48;
  const int64_t padded = round_up(n, lanes);
  for (int64_t block = std::min(padded, std::max(kMost / lanes, int64_t{1}) * lanes);
       block >= std::min(padded, kLeast); block -= lanes) {
    if (padded % block == 0) return block;
  }
  return round_up(ceil_div(padded, ceil_div(padded, kMost)), lanes);
}

/// Plans `conv` with the transforms of `axes`. `block_columns` is the preferred width of a block.
WinogradPlan decide_blocking(const WinogradConvolution& conv, const Axes& axes,
                             int64_t block_columns, const Target& target, Decider& decider) {
  WinogradPlan plan{conv};
  plan.axes = axes;
  const int64_t lanes = plan.instruction->n;
  const int64_t n = plan.n();
  if (plan.groups == 1) {
    const auto fits = [&](int64_t block) { return block <= round_up(n, lanes); };
    block_columns = decider.choose("block_columns", block_columns,
                                   filter(Integers{32, 48, 64, 96, 128, 192, 256}, fits));
  }
  plan.weight_words = plan.points() * plan.k_steps() * round_up(n, block_columns);

  // Each block of tiles reads all the weights, so blocks grow if those lie beyond the L2 cache.
  // Products in 16 bits leave less time to fetch them.
  const bool are_near =
      plan.weight_words * kWordBytes * (plan.is_rounded() ? 4 : 1) <= 2 * target.processor.l2_bytes;
  const int64_t preferred = (are_near ? 3 : 7) * std::max<int64_t>(lanes, 8);
  const auto is_useful = [&](int64_t block) { return block / 2 < plan.tiles().bounds().high; };
  const int64_t most = decider.choose(
      "block_tiles", preferred, filter(Integers{12, 18, 24, 36, 48, 72, 112, 200}, is_useful));
  const int64_t tiles = plan.estimated_tiles = plan.estimate_for_one_image(plan.tiles());
  const int64_t block_tiles =
      plan.tiles().is_constant() ? ceil_div(tiles, ceil_div(tiles, most)) : most;

  plan.gemm = {.m = std::max<int64_t>(std::min(block_tiles, tiles), 2),
               .n = plan.groups > 1 ? n / plan.groups : block_columns,
               .k_steps = plan.k_steps(),
               .sum_bytes = kWordBytes,
               .is_m_fixed = plan.tiles().is_constant(),
               .temporaries = plan.instruction->temporaries};
  plan.tile =
      plan.groups > 1 ? choose_tile(plan.gemm, target) : decide_tile(plan.gemm, target, decider);
  if (plan.groups > 1) {
    // No panel may straddle two groups.
    plan.tile.vectors = static_cast<int>(std::gcd(plan.tile.all_vectors(), plan.gemm.n / lanes));
    plan.tile.panels = 1;
    block_columns = choose_block_columns(n, plan.tile.vectors * lanes);
  }
  plan.block_columns = round_up(block_columns, plan.tile.all_vectors() * lanes);
  plan.block_tiles = round_up(block_tiles, plan.tile.rows);
  return plan;
}

/// A convolution, the candidates for each of its axes, and those that the cost model prefers.
struct Method {
  WinogradConvolution conv;
  std::vector<Candidates> candidates;
  Axes axes = {};
  int64_t block_columns = 0;
  /// The cycles of the fastest transforms.
  double cycles = HUGE_VAL;
};

/// Tries each pair of candidates in the cost model. `type` is as for `as_winograd_convolution`.
std::optional<Method> find_method(const Kernel& kernel, const Target& target, DType type,
                                  const std::optional<WinogradPlan>& primary = {}) {
  const auto conv = as_winograd_convolution(kernel, target, type);
  if (!conv || conv->estimate_for_one_image(product(extents_of(conv->contraction.rows))) == 1)
    return std::nullopt;
  Method best{
      *conv, map(conv->axes, [&](const SpatialAxis& axis) { return candidates_for(*conv, axis); })};
  if (best.candidates[0].empty() || best.candidates[1].empty()) return std::nullopt;
  best.block_columns =
      primary ? primary->block_columns : choose_block_columns(conv->n(), conv->instruction->n);
  best.axes = {best.candidates[0][0], best.candidates[1][0]};
  Decider by_default;
  for (const SpatialAxis& y : best.candidates[0]) {
    for (const SpatialAxis& x : best.candidates[1]) {
      const WinogradPlan plan =
          decide_blocking(*conv, {y, x}, best.block_columns, target, by_default);
      const double cycles = winograd_cycles(plan, target) + weight_transform_cycles(kernel, plan);
      if (cycles >= best.cycles) continue;
      best.axes = {y, x};
      best.cycles = cycles;
    }
  }
  if (primary) best.axes = primary->axes;
  return best;
}

/// Decides an axis's groups of taps, and then its number of points. `name` is "y" or "x".
SpatialAxis decide_transform(Candidates candidates, const SpatialAxis& preferred,
                             std::string_view name, Decider& decider) {
  const auto narrow = [&](std::string_view parameter, const auto& measure) {
    const Integers choices = map(candidates, measure);
    const int64_t chosen = decider.choose(
        text("{}_{}", parameter, name),
        contains(choices, measure(preferred)) ? measure(preferred) : choices.back(), choices);
    candidates = filter(candidates, [&](const SpatialAxis& one) { return measure(one) == chosen; });
  };
  if (candidates.size() == 1) return candidates[0];
  narrow("tap_groups", [](const SpatialAxis& one) -> int64_t { return one.tap_groups; });
  narrow("points", [](const SpatialAxis& one) -> int64_t { return one.points(); });
  return candidates[0];
}

}  // namespace

std::optional<WinogradPlan> plan_winograd(const Kernel& kernel, const Target& target,
                                          std::optional<DType> precision, Decider& decider) {
  // Winograd's algorithm rounds worse than the direct sum, so it must gain at least this much.
  constexpr double kLeastGain = 1.2;
  // The float32 variants of an artefact share their transformed weights, so each takes the
  // algorithm, transforms and blocks of columns that the primary variant takes in float32.
  Decider by_default;
  const auto primary = target.primary_variant ? plan_winograd(kernel, *target.primary_variant,
                                                              std::nullopt, by_default)
                                              : std::nullopt;
  std::optional<Method> method = find_method(kernel, target, DType::Float32, primary);
  if (!method) return std::nullopt;
  if (method->conv.is_integer()) precision.reset();
  const double direct = direct_cycles(kernel, method->conv, target, precision);

  // Float16 has too little range for the transformed values.
  auto rounded =
      precision == DType::BFloat16 ? find_method(kernel, target, *precision) : std::nullopt;
  const double least = std::min(method->cycles, rounded ? rounded->cycles : HUGE_VAL);
  // Integer and 16-bit weights are packed for each variant's own instructions in any case.
  const bool follows = target.primary_variant && !method->conv.is_integer() && !precision;
  if (!decider.flag("winograd", follows ? primary.has_value() : least < direct / kLeastGain)) {
    decider.note("method_cycles", direct / least);
    return std::nullopt;
  }
  if (rounded && decider.flag("round_transforms", rounded->cycles == least)) method = rounded;
  const Axes axes{decide_transform(method->candidates[0], method->axes[0], "y", decider),
                  decide_transform(method->candidates[1], method->axes[1], "x", decider)};
  WinogradPlan plan = decide_blocking(method->conv, axes, method->block_columns, target, decider);
  decider.note("method_cycles", winograd_cycles(plan, target) / least);
  return plan;
}

}  // namespace tenon::cpu
