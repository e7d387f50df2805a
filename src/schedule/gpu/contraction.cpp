// The GPU's contraction template: a GEMM, `result[M, N] = epilogue(lhs[M, K] * rhs[K, N])`, tiled
// in shared memory and in registers. A convolution is an implicit GEMM, which gathers its windows
// as it copies them.
//
//   parallel for each matrix, block of M, and block of N    # a group
//     totals[the thread's rows, the thread's columns] = 0
//     start to copy the first K blocks of both operands to the stages of shared memory
//     for each K block
//       wait for it, and start to copy the next one into the stage that is now free
//       totals += lhs[rows, K block] * rhs[K block, columns]    # or a warp's mma instructions
//     pass the totals through shared memory
//     store epilogue(totals)
//
// This file makes the decisions, and `block_tile.cpp` writes the loops. A product with too few
// blocks is split along K, and one with under four rows is a GEMV.

#include "expr/narrow.h"
#include "schedule/gpu/block_tile.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

class ContractionTemplate {
 public:
  ContractionTemplate(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction)
      : builder_(builder), nest_(nest), contraction_(contraction) {
    // K runs in the order in which the lhs lies in memory.
    std::ranges::sort(nest_.reduce_axes, [&](const Expr& a, const Expr& b) {
      const int64_t first = stride_of(contraction_.lhs, a);
      const int64_t second = stride_of(contraction_.lhs, b);
      return first != second ? first > second : precedes(a, b);
    });
  }

  std::string run() {
    constexpr int64_t kFewestRows = 4;
    constexpr int64_t kShortestPart = 64;
    const Exprs& k_axes = nest_.reduce_axes;
    const MatrixInstruction* mma = find_mma();
    const bool is_nibbles = has_nibbles(builder_, contraction_, k_axes);
    const FlatOperand lhs = flatten_operand(contraction_.lhs, contraction_.rows, k_axes);
    const FlatOperand rhs =
        is_nibbles ? pack_nibbles(builder_, contraction_, k_axes)
                   : pack_weights(builder_, contraction_, k_axes,
                                  mma != nullptr ? std::optional(mma->rhs) : std::nullopt);
    nest_.term = contraction_.expr();
    if (m_.bounds().high < kFewestRows) {
      if (!rhs.runs_along_k) {
        const int64_t groups =
            ceil_div(estimate_size(product(extents_of(nest_.axes))), gpu_.group_threads);
        return schedule_elements(
            builder_, split_reduction(builder_, nest_, groups, kShortestPart).value_or(nest_));
      }
      schedule_gemv(builder_, nest_, contraction_.batch, lhs, rhs);
      return "gemv";
    }
    BlockShape block = mma != nullptr ? decide_mma_block(*mma) : decide_block();
    decide_stages(block);
    // Tensor cores are kept busy by fewer groups, and need longer parts to repay a split.
    const int64_t speed = mma != nullptr ? 2 : 1;
    // Each kernel of a split would have its own copy of the nibbles.
    if (const auto joining = is_nibbles
                                 ? std::nullopt
                                 : split_reduction(builder_, nest_, speed * groups_for(block),
                                                   speed * kShortestPart))
      return schedule_elements(builder_, *joining);
    const Exprs blocks{ceil_div(m_, block.m), ceil_div(n_, block.n)};
    builder_.groups(
        concat(extents_of(contraction_.batch), blocks), block.threads(), [&](const Exprs& group) {
          emit_block(builder_, nest_, lhs, rhs, block, with({}, contraction_.batch, group),
                     group[group.size() - 2], group.back());
        });
    return "contraction";
  }

 private:
  int64_t groups_for(const BlockShape& block) const {
    return estimate_size(product(extents_of(contraction_.batch))) * ceil_div(rows_, block.m) *
           ceil_div(estimate_size(n_), block.n);
  }

  /// The instruction for tensor cores that multiplies the operands exactly, or in the user's
  /// precision. Null if there is none.
  const MatrixInstruction* find_mma() const {
    const auto as_stored = [](const Operand& one) {
      return one.is_widened() ? one.view.type() : one.type;
    };
    const MatrixInstruction* mma = builder_.target.find_instruction(
        {as_stored(contraction_.lhs), as_stored(contraction_.rhs)});
    const std::optional<DType> precision = builder_.numerics.precision;
    if (mma == nullptr && precision && is_long_enough_to_round(nest_.reduce_axes))
      mma = builder_.target.find_instruction({*precision, *precision});
    return mma != nullptr && mma->accumulator == type_ ? mma : nullptr;
  }

  /// The first block that is over half used and gives enough groups, or else the last that is.
  BlockShape preferred_among(const std::vector<BlockShape>& blocks, int64_t enough) const {
    const auto used = filter(blocks, [&](const BlockShape& one) {
      return one.n < 2 * estimate_size(n_) && one.m < 2 * rows_;
    });
    const auto filling = std::ranges::find_if(
        used, [&](const BlockShape& one) { return groups_for(one) >= enough; });
    return filling != used.end() ? *filling : used.empty() ? blocks.back() : used.back();
  }

  BlockShape decide_mma_block(const MatrixInstruction& mma) const {
    const auto shaped = [&](int64_t m, int64_t n) { return BlockShape::for_mma(mma, m, n); };
    const BlockShape preferred =
        preferred_among({shaped(128, 128), shaped(128, 64), shaped(64, 64), shaped(64, 32)},
                        gpu_.enough_groups / 2);
    const int64_t rows = builder_.decider.choose("block_rows", preferred.m, {32, 64, 128});
    BlockShape block =
        shaped(rows, builder_.decider.choose("block_columns", preferred.n, {32, 64, 128}));
    // A small block needs a longer K block to repay its barrier and its addresses.
    if (3 * 2 * block.stage_bytes() <= gpu_.shared_bytes) block.chunks *= 2;
    return block;
  }

  BlockShape decide_block() {
    std::vector<BlockShape> blocks{{128, 64, 8, 8}, {64, 64, 8, 4}, {32, 64, 4, 4}};
    if (estimate_size(n_) <= 32) blocks = {{64, 16, 4, 4}};
    // Off CUDA, float64 may be composed of long integer sequences, which a large tile would repeat.
    if (type_ == DType::Float64 && gpu_.api != Api::Cuda) blocks = {{16, 16, 1, 1}};
    BlockShape block = preferred_among(blocks, gpu_.enough_groups);
    const auto choose = [&](std::string_view name, int64_t& value, const Integers& all,
                            std::string_view limit, const auto& is_legal) {
      const Integers legal = filter(all, is_legal);
      value = builder_.decider.choose(name, contains(legal, value) ? value : legal.back(), legal,
                                      limit);
    };
    const auto any = [](int64_t) { return true; };
    choose("block_rows", block.m, {16, 32, 64, 128}, "", any);
    choose("block_columns", block.n, {16, 32, 64, 128}, "", any);
    const int64_t chunk = loop::kChunkBytes / byte_size(type_);
    int64_t depth = block.chunks * chunk;
    choose("block_depth", depth, {4 * chunk, 8 * chunk}, "two K blocks must fit the shared memory",
           [&](int64_t k) {
             return 2 * (block.m + block.n) * k * byte_size(type_) <= gpu_.shared_bytes;
           });
    block.chunks = depth / chunk;
    constexpr std::string_view kLimit = "a group has only so many threads";
    choose("rows", block.thread_m, {1, 2, 4, 8}, kLimit,
           [&](int64_t rows) { return block.m / rows * (block.n / 8) <= gpu_.group_threads; });
    choose("columns", block.thread_n, {1, 2, 4, 8}, kLimit, [&](int64_t columns) {
      return block.threads_along_m() * (block.n / columns) <= gpu_.group_threads;
    });
    return block;
  }

  /// Without asynchronous copies, a K block waits in registers, so a third stage would add nothing.
  void decide_stages(BlockShape& block) const {
    if (!gpu_.copies_async) return;
    const Integers legal = filter(Integers{2, 3, 4}, [&](int64_t count) {
      return count * block.stage_bytes() <= gpu_.shared_bytes;
    });
    block.stages = builder_.decider.choose(
        "stages", block.mma != nullptr ? legal.back() : std::min<int64_t>(legal.back(), 3), legal,
        "the stages must fit the shared memory");
  }

  ScheduleBuilder& builder_;
  const Device& gpu_ = *builder_.target.device;
  Nest nest_;
  Contraction contraction_;
  DType type_ = nest_.term.type();
  Expr m_ = product(extents_of(contraction_.rows));
  Expr n_ = contraction_.column.extent();
  /// The M to plan for.
  int64_t rows_ = builder_.kernel.stages[0].typical_rows > 0
                      ? builder_.kernel.stages[0].typical_rows
                      : estimate_size(m_);
};

}  // namespace

std::string schedule_contraction(ScheduleBuilder& builder, const Nest& nest,
                                 const Contraction& contraction) {
  return ContractionTemplate(builder, nest, contraction).run();
}

}  // namespace tenon::gpu
