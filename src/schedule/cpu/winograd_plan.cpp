#include <cmath>

#include "schedule/cpu/method.h"
#include "schedule/cpu/narrow_groups.h"
#include "schedule/cpu/winograd.h"
#include "support/ranges.h"
#include "support/text.h"

namespace tenon::cpu {
namespace {

constexpr int kElementBytes = 4;
constexpr int64_t kMostTaps = 16;

/// They fill a vector of any target.
constexpr int64_t kFewestChannels = 16;

std::optional<Slide> find_slide(const Contraction& contraction, const Expr& tap) {
  const Expr& left = contraction.lhs.view;
  const Expr position = viewed_load(left).operand(0);
  const auto step = stride_along(position, tap);
  if (!step || tap.extent().as_integer().value_or(kLargestSize) > kMostTaps) return std::nullopt;
  for (const Expr& row : contraction.rows) {
    const auto stride = stride_along(position, row);
    const int64_t dilation = floor_div(*step, stride.value_or(0)).as_integer().value_or(0);
    if (dilation < 1 || stride.value_or(0) * dilation != *step) continue;
    // Padding too must depend on nothing but their sum.
    const Expr sum = variable("sum", DType::Index);
    const Expr by_sum = substitute(left, {{row, sum}, {tap, 0}});
    if (substitute(by_sum, {{sum, row + tap * dilation}}) == left) return Slide{row, tap, dilation};
  }
  return std::nullopt;
}

/// Gives a grouped convolution one column for all its groups, if they lie side by side and each
/// fills whole vectors.
bool join_groups(WinogradPlan& plan, int64_t width) {
  Contraction& contraction = plan.contraction;
  const Expr group = contraction.batch[0];
  const auto groups = group.extent().as_integer();
  const int64_t outputs = contraction.column.extent().bounds().low;
  if (contraction.batch.size() > 1 || !groups || outputs % width != 0 ||
      stride_along(contraction.lhs.load().operand(0), group) != plan.channel.extent() ||
      depends_on(guard_of(contraction.lhs.view), group)) {
    return false;
  }
  contraction.rhs.view = substitute(contraction.rhs.view, join_group_axis(plan.nest, contraction));
  contraction.lhs.view = substitute(contraction.lhs.view, {{group, 0}});
  contraction.column = plan.nest.axes.back();
  plan.groups = *groups;
  return true;
}

/// Whether it multiplies bytes, which the target does best in pairs, and four times any sum fits.
bool suits_whole_points(const Nest& nest, const Contraction& contraction, const Target& target) {
  constexpr int64_t kDeepest = INT32_MAX / (4 * 255 * 128);
  return contraction.multiplies_narrow_integers() && !target.has(Instruction::DotQuads) &&
         !target.has(Instruction::MultiplyWidening) && contraction.batch.empty() &&
         contraction.lhs.view.type() == DType::UInt8 &&
         contraction.rhs.view.type() == DType::Int8 &&
         product(extents_of(nest.reduce_axes)).bounds().high <= kDeepest;
}

std::optional<WinogradPlan> as_convolution(const Kernel& kernel, const Target& target) {
  const int64_t width = target.processor.vector_bytes / kElementBytes;
  auto contraction = as_contraction(kernel, kernel.stages[0]);
  if (!contraction) return std::nullopt;
  const bool is_whole = suits_whole_points(kernel.stages[0].nests[0], *contraction, target);
  if (is_whole) {
    contraction->lhs = {contraction->lhs.view};
    contraction->rhs = {contraction->rhs.view};
  } else if (contraction->lhs.type != DType::Float32) {
    return std::nullopt;
  }
  const Expr& left = contraction->lhs.view;
  if (!contraction->lhs.is_plain() || !contraction->rhs.is_plain() ||
      (is_whole && !kernel.is_constant(contraction->rhs.load().source())) ||
      !contraction->column.extent().is_constant() ||
      !std::isfinite(fill_of(left).as_real().value_or(0))) {
    return std::nullopt;
  }
  WinogradPlan plan{kernel.stages[0].nests[0], *contraction, contraction->rows};
  plan.is_whole = is_whole;
  std::vector<Slide> slides;
  for (const Expr& one : plan.nest.reduce_axes) {
    const bool is_padded = left.is(Kind::Guarded) && depends_on(left.operand(0), one);
    if (stride_along(viewed_load(left).operand(0), one) == Expr(1) && !is_padded &&
        one.extent().is_constant() && !plan.channel.defined()) {
      plan.channel = one;
      continue;
    }
    const auto slide = find_slide(*contraction, one);
    if (!slide || std::erase(plan.images, slide->position) == 0) return std::nullopt;
    slides.push_back(*slide);
  }
  if (!plan.channel.defined() || slides.empty() || slides.size() > 2) return std::nullopt;
  if (!contraction->batch.empty() && !join_groups(plan, width)) return std::nullopt;
  const int64_t channels = plan.channel.extent().bounds().low;
  if (channels < kFewestChannels * plan.pack() || channels % plan.pack() != 0) return std::nullopt;
  plan.slides = {slides.size() == 2 ? slides[0] : Slide{axis("unit", 1), axis("unit", 1)},
                 slides.back()};
  return plan;
}

/// A symbolic batch is planned for one image, for which the size of the weights matters most.
int64_t estimate_for_one_image(const Expr& size, const WinogradPlan& plan) {
  const Exprs symbols = variables_in(extents_of(plan.images));
  return estimate_size(substitute(size, symbols, Exprs(symbols.size(), 1)));
}

/// The ways to take a slide. Rounding errors grow fast with the number of points.
std::vector<Slide> methods_for(Slide slide, int most_points) {
  const int64_t taps = slide.tap.extent().bounds().low;
  if (taps == 1) return {slide};
  std::vector<Slide> result;
  for (slide.groups = 1; 2 * slide.groups <= taps; ++slide.groups) {
    const int each = static_cast<int>(ceil_div(taps, slide.groups));
    for (int points = 4; points <= most_points; points += 2) {
      if (points <= each) continue;
      slide.method = {points - each + 1, each};
      result.push_back(slide);
    }
  }
  return result;
}

/// Columns in equal blocks of whole vectors, near the width of which a task's products stay in
/// cache.
int64_t choose_block_columns(int64_t columns, int64_t width) {
  constexpr int64_t kMost = 96;
  constexpr int64_t kLeast = 48;
  const int64_t whole = round_up(columns, width);
  for (int64_t block = std::min(whole, std::max(kMost / width, int64_t{1}) * width);
       block >= std::min(whole, kLeast); block -= width) {
    if (whole % block == 0) return block;
  }
  return round_up(ceil_div(whole, ceil_div(whole, kMost)), width);
}

/// Weights come from DRAM while the arithmetic runs, and neither wholly hides the other.
double with_weights(double cycles, int64_t weights, const Target& target) {
  constexpr double kOverlap = 3;
  const double fetching =
      static_cast<double>(weights * kElementBytes) / target.processor.memory_bytes_per_cycle;
  return std::pow(std::pow(cycles, kOverlap) + std::pow(fetching, kOverlap), 1 / kOverlap);
}

/// Completes the plan, and gives its cycles. `led` is the plan of the target's leader.
double choose_blocks(WinogradPlan& plan, const std::optional<WinogradPlan>& led,
                     const Target& target, Decider& decider) {
  constexpr double kCyclesPerTransformedVector = 2.2;
  constexpr double kCyclesToStartATile = 20;
  const int64_t width = target.processor.vector_bytes / kElementBytes;
  const int64_t columns = plan.contraction.column.extent().bounds().low;
  const int64_t tiles = estimate_for_one_image(plan.tiles(), plan);
  plan.estimated_tiles = tiles;
  plan.block_columns = led ? led->block_columns : choose_block_columns(columns, width);
  if (plan.groups == 1) {
    const auto fits = [&](int64_t block) { return block <= round_up(columns, width); };
    plan.block_columns = decider.choose("block_columns", plan.block_columns,
                                        filter(Integers{32, 48, 64, 96, 128, 192, 256}, fits));
  }
  const int64_t weights = plan.points() * plan.steps() * round_up(columns, plan.block_columns);
  // Each block reads all the weights, from a slower cache the more they are.
  const int64_t preferred = (weights * kElementBytes <= 2 * target.processor.l2_bytes ? 3 : 7) *
                            std::max<int64_t>(width, 8);
  const auto is_useful = [&](int64_t block) { return block / 2 < plan.tiles().bounds().high; };
  const int64_t most = decider.choose(
      "block_tiles", preferred, filter(Integers{12, 18, 24, 36, 48, 72, 112, 200}, is_useful));
  plan.block_tiles = plan.tiles().is_constant() ? ceil_div(tiles, ceil_div(tiles, most)) : most;
  const ProductSize size{std::max<int64_t>(std::min(plan.block_tiles, tiles), 2),
                         plan.groups > 1 ? columns / plan.groups : plan.block_columns,
                         plan.steps(),
                         kElementBytes,
                         plan.tiles().is_constant(),
                         plan.is_whole ? kTemporariesOfASequence : 0};
  plan.tile = plan.groups > 1 ? choose_tile(size, target) : decide_tile(size, target, decider);
  if (plan.groups > 1) {
    // No panel may straddle two groups.
    plan.tile.vectors = static_cast<int>(std::gcd(plan.tile.all_vectors(), size.columns / width));
    plan.tile.panels = 1;
    plan.block_columns = choose_block_columns(columns, plan.tile.vectors * width);
  }
  plan.block_columns = round_up(plan.block_columns, plan.tile.all_vectors() * width);
  plan.block_tiles = round_up(plan.block_tiles, plan.tile.rows);

  const auto count = [](int64_t number) { return static_cast<double>(number); };
  const int64_t visits =
      ceil_div(size.rows, plan.tile.rows) * ceil_div(size.columns, plan.tile.all_vectors() * width);
  const double products =
      (product_cycles(size, plan.tile, target) + (kCyclesToStartATile * count(visits))) *
      count(ceil_div(columns, size.columns) * tiles) / count(size.rows);
  const double passes = plan.slides[0].method.points() > 1 ? 2 : 1.5;
  const double transforms =
      count(tiles) * count(ceil_div(plan.groups * plan.steps(), width) + ceil_div(columns, width)) *
      passes * kCyclesPerTransformedVector;
  return with_weights(plan.points() * products, weights, target) + (plan.points() * transforms);
}

/// One of `methods`, by its groups and then its points.
Slide decide_method(std::vector<Slide> methods, const Slide& preferred, std::string_view along,
                    Decider& decider) {
  const auto narrow = [&](std::string_view name, const auto& measure) {
    const Integers choices = map(methods, measure);
    const int64_t chosen = decider.choose(
        text("{}_{}", name, along),
        contains(choices, measure(preferred)) ? measure(preferred) : choices.back(), choices);
    methods = filter(methods, [&](const Slide& one) { return measure(one) == chosen; });
  };
  if (methods.size() == 1) return methods[0];
  narrow("tap_groups", [](const Slide& one) -> int64_t { return one.groups; });
  narrow("points", [](const Slide& one) -> int64_t { return one.method.points(); });
  return methods[0];
}

}  // namespace

std::optional<WinogradPlan> plan_winograd(const Kernel& kernel, const Target& target,
                                          Decider& decider) {
  // Winograd rounds worse, so it must gain at least this much.
  constexpr double kLeastGain = 1.2;
  constexpr double kCyclesToStartARun = 10;
  const auto convolution = as_convolution(kernel, target);
  if (!convolution) return std::nullopt;
  const Contraction direct = as_contraction(kernel, kernel.stages[0]).value_or(Contraction{});
  const Expr rows = product(extents_of(convolution->contraction.rows));
  const ProductSize size{estimate_for_one_image(rows, *convolution),
                         estimate_size(direct.column.extent()),
                         estimate_size(product(extents_of(kernel.stages[0].nests[0].reduce_axes))) /
                             convolution->pack(),
                         kElementBytes, rows.is_constant()};
  if (size.rows == 1) return std::nullopt;
  const TileShape tile = choose_tile(size, target);
  const int64_t runs =
      ceil_div(size.rows, tile.rows) *
      ceil_div(size.columns * kElementBytes,
               int64_t{tile.all_vectors()} * target.processor.vector_bytes) *
      estimate_size(convolution->slides[0].tap.extent() * convolution->slides[1].tap.extent());
  const double one_group = with_weights(
      product_cycles(size, tile, target) + (static_cast<double>(runs) * kCyclesToStartARun),
      size.columns * size.depth / convolution->pack(), target);
  const double direct_cycles =
      one_group * static_cast<double>(estimate_size(product(extents_of(direct.batch))));
  int most_points = convolution->slides[0].tap.extent() == 1 ? 8 : 6;
  if (convolution->is_whole) most_points = 4;
  WinogradPlan plan = *convolution;
  const auto methods = map(plan.slides, [&](const Slide& slide) {
    return filter(methods_for(slide, most_points),
                  [&](const Slide& one) { return plan.groups == 1 || one.groups == 1; });
  });
  if (methods[0].empty() || methods[1].empty()) return std::nullopt;
  Decider leading;
  const auto led = target.primary_variant ? plan_winograd(kernel, *target.primary_variant, leading)
                                          : std::nullopt;
  // Filters that are not constant are transformed in every run.
  constexpr double kCyclesPerTransformedWeight = 3;
  const bool is_packed = kernel.is_constant(direct.rhs.load().source());
  const auto packing_cycles = [&] {
    const int64_t weights =
        plan.points() * plan.steps() * estimate_size(plan.contraction.column.extent());
    return is_packed ? 0 : kCyclesPerTransformedWeight * static_cast<double>(weights);
  };
  double least = HUGE_VAL;
  std::array<Slide, 2> best{methods[0][0], methods[1][0]};
  for (const Slide& first : methods[0]) {
    for (const Slide& second : methods[1]) {
      plan.slides = {first, second};
      Decider by_default;
      const double cycles = choose_blocks(plan, led, target, by_default) + packing_cycles();
      if (cycles >= least) continue;
      least = cycles;
      best = plan.slides;
    }
  }
  if (led) best = led->slides;
  // Integers are packed for each level's own instructions in any case.
  const bool follows = target.primary_variant && !plan.is_whole;
  if (!decider.flag("winograd", follows ? led.has_value() : least < direct_cycles / kLeastGain)) {
    decider.note("method_cycles", direct_cycles / least);
    return std::nullopt;
  }
  plan.slides = {decide_method(methods[0], best[0], "y", decider),
                 decide_method(methods[1], best[1], "x", decider)};
  decider.note("method_cycles", choose_blocks(plan, led, target, decider) / least);
  return plan;
}

}  // namespace tenon::cpu
