#include "schedule/cpu/contraction_plan.h"

#include "kernel/cost.h"
#include "schedule/cpu/shared_tables.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Order = ContractionPlan::Order;

constexpr int64_t kMostBlockRows = 256;

class Planner {
 public:
  Planner(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction,
          const Operands& operands)
      : builder_(builder), nest_(nest), contraction_(contraction), operands_(operands) {}

  ContractionPlan run() {
    ContractionPlan plan{m_, tile_};
    const bool is_gemv = size_.is_gemv() && tile_.panels > 1 && !operands_.expands_rhs();
    plan.unrolls_epilogue = !is_gemv && decide_unrolled_epilogue();
    if (!plan.unrolls_epilogue) builder_.decide_interleave(nest_);
    const int64_t in_l2 = processor_.l2_bytes / 2 / byte_size(nest_.writes[0].value.type());
    plan.prefetches_results =
        decider_.flag("prefetch_results", !builder_.part && size_.m * size_.n > in_l2);
    if (is_gemv) {
      plan.order = Order::Gemv;
      // Expanding small weights keeps a core too busy to run far enough ahead of its loads.
      plan.prefetches_rhs =
          decider_.flag("prefetch_weights", micro_kernel_.k_pack > 1 || size_.word_bytes < 4);
    } else if (operands_.expands_rhs() ||
               decider_.flag("columns_outside", prefers_columns_outside())) {
      plan.order = Order::ColumnsOutside;
      plan.block_tiles = decide_block_rows() / tile_.rows;
      plan.prefetches_rhs = decider_.flag("prefetch_weights", true);
      if (plan.prefetches_rhs) plan.prefetch_tiles = decide_steady_prefetch(plan.block_tiles);
      plan.k_blocks = decide_k_blocks();
    }
    return plan;
  }

 private:
  /// Expanded weights are packed as the kernels for fewer rows pack them, so as to be stored once.
  /// A shared table has a fixed width for the same reason.
  int shared_panel_vectors() const {
    if (operands_.packed_rhs().is_shared_table())
      return kTablePanelWidth / processor_.lanes_of(byte_size(micro_kernel_.sum_type));
    if (!operands_.expands_rhs() || m_.is_constant()) return 0;
    const PackedRhs& rhs = operands_.packed_rhs();
    const MicroKernel& stored = rhs.micro_kernel();
    const GemmSize size{.m = 1,
                        .n = estimate_size(contraction_.column.extent()),
                        .k_steps = estimate_size(rhs.k_steps()),
                        .sum_bytes = byte_size(stored.sum_type),
                        .is_m_fixed = false,
                        .temporaries = stored.temporaries,
                        .holds_words = stored.substeps > 1};
    const int bytes =
        choose_tile(size, builder_.target).vectors * byte_size(micro_kernel_.sum_type);
    return bytes % size.sum_bytes == 0 ? bytes / size.sum_bytes : 0;
  }

  /// Whether this many words of the rhs take at most `1 / divisor` of the L2 cache.
  bool fits_in_l2(int64_t words, int divisor) const {
    return words <= processor_.l2_bytes / divisor / size_.word_bytes;
  }

  /// Constant weights start outside the L2 cache, since other layers' weights have passed through
  /// it. In a chain, the task before has just read them.
  bool has_cold_weights() const {
    return !builder_.part && builder_.is_constant(contraction_.rhs.load().source());
  }

  /// A long epilogue is written once, as a loop, and not once for each accumulator. Totals that may
  /// be redone in floats, or whose lanes are bytes, always pass through memory.
  bool decide_unrolled_epilogue() {
    constexpr int64_t kLongestUnrolled = 10;
    const int64_t operations = count_operations(map(nest_.writes, &Write::value));
    return !micro_kernel_.has_fixed_point_lhs && size_.sum_bytes > 1 &&
           operations <= 4 * kLongestUnrolled &&
           decider_.flag("unroll_epilogue", operations <= kLongestUnrolled);
  }

  bool prefers_columns_outside() const {
    const int64_t words = size_.n * size_.k_steps;
    if (!fits_in_l2(words, 2) || size_.m <= tile_.rows) return true;
    // With rows outside, the first tile waits for all the cold weights: a third of the time, for 49
    // rows. Prefetching hides that, but costs too much in each of a convolution's k segments.
    const Exprs symbols = variables_in({m_});
    const int64_t fewest_rows = estimate_size(substitute(m_, symbols, Exprs(symbols.size(), 1)));
    const int64_t least_bytes = processor_.l1_bytes * (symbols.empty() ? 1 : 4);
    const bool is_matmul = nest_.reduce_axes.size() == 1 || contraction_.has_scaled_codes();
    return has_cold_weights() && is_matmul && fewest_rows <= kMostBlockRows &&
           words * size_.word_bytes > least_bytes;
  }

  /// How many rows of the lhs stay in the L2 cache while the panels pass through it.
  int64_t rows_in_cache() const {
    if (const PackedLhs* packed = operands_.packed_lhs())
      return processor_.l2_bytes / 2 / std::max<int64_t>(packed->estimated_row_bytes(), 1);
    if (micro_kernel_.k_pack > 1) return kMostBlockRows;
    // Each block reads the weights again, so rows longer than this do not shrink it further. On Zen
    // 3, blocks of about 100 rows make ViT and Whisper's encoder 3% faster than those of 256.
    constexpr int64_t kLongestRowBytes = 1792;
    return processor_.l2_bytes / 3 /
           std::clamp<int64_t>(size_.k_steps * size_.sum_bytes, 1, kLongestRowBytes);
  }

  int64_t decide_block_rows() {
    constexpr int64_t kFewestRows = 24;
    const Integers choices = filter(Integers{24, 48, 96, 160, 256, 512, 1024}, [&](int64_t rows) {
      return !size_.is_m_fixed || rows < size_.m * 2;
    });
    return decider_.choose("block_rows", std::clamp(rows_in_cache(), kFewestRows, kMostBlockRows),
                           choices);
  }

  /// A constant rate of prefetching takes no registers, but suits only one M.
  std::optional<int64_t> decide_steady_prefetch(int64_t block_tiles) {
    const Expr tiles = ceil_div(m_, tile_.rows);
    const Expr usual = ceil_div(tiles, max(ceil_div(tiles, block_tiles), 1));
    if (!usual.is_constant() && !decider_.flag("steady_prefetch", false)) return std::nullopt;
    return estimate_size(usual);
  }

  /// A panel and the next must both stay in cache, so a long K is cut into blocks.
  int64_t decide_k_blocks() {
    constexpr int64_t kShortestBlock = 256;
    constexpr int64_t kMostBlocks = 16;
    const auto extent = operands_.blockable_extent();
    if (!extent) return 1;
    const int64_t words =
        size_.k_steps * tile_.all_vectors() * processor_.lanes_of(size_.sum_bytes);
    const Integers choices = filter(iota(1, kMostBlocks + 1), [&](int64_t count) {
      return *extent % count == 0 && (count == 1 || size_.k_steps / count >= kShortestBlock / 4);
    });
    const bool reuses_panels = size_.m > tile_.rows;
    const bool is_long = reuses_panels && !fits_in_l2(words, 3);
    int64_t blocks = 1;
    for (int64_t more = 2;
         is_long && size_.k_steps / more >= kShortestBlock && !fits_in_l2(words / blocks, 4);
         ++more) {
      if (*extent % more == 0) blocks = more;
    }
    // For cold weights, a block that stays in the L1 cache is better still, and arrives sooner.
    const auto in_l1 = std::ranges::find_if(choices, [&](int64_t count) {
      return words / count * size_.word_bytes <= processor_.l1_bytes * 3 / 4;
    });
    if (has_cold_weights() && reuses_panels && in_l1 != choices.end()) blocks = *in_l1;
    return decider_.choose("slices", blocks, choices,
                           "they must divide the depth, and not be short");
  }

  ScheduleBuilder& builder_;
  Decider& decider_ = builder_.decider;
  const Processor& processor_ = builder_.target.processor;
  const Nest& nest_;
  const Contraction& contraction_;
  const Operands& operands_;
  const MicroKernel& micro_kernel_ = operands_.micro_kernel();
  const Expr m_ = builder_.part ? builder_.part->count : product(extents_of(contraction_.rows));
  const GemmSize size_{.m = builder_.part ? builder_.part->estimated_count : estimate_size(m_),
                       .n = estimate_size(contraction_.column.extent()),
                       .k_steps = estimate_size(operands_.k_steps()),
                       .sum_bytes = byte_size(micro_kernel_.sum_type),
                       .is_m_fixed = m_.is_constant(),
                       .temporaries = micro_kernel_.temporaries,
                       .holds_words = micro_kernel_.substeps > 1,
                       .word_bytes = operands_.word_bytes(),
                       .m_pack = micro_kernel_.m_pack,
                       .panel_vectors = shared_panel_vectors()};
  const TileShape tile_ = decide_tile(size_, builder_.target, decider_);
};

}  // namespace

ContractionPlan plan_contraction(ScheduleBuilder& builder, const Nest& nest,
                                 const Contraction& contraction, const Operands& operands) {
  return Planner(builder, nest, contraction, operands).run();
}

}  // namespace tenon::cpu
