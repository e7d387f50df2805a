// The GPU's contraction template: a GEMM, `result[M, N] = epilogue(lhs[M, K] * rhs[K, N])`, tiled
// in shared memory and in registers. A convolution is an implicit GEMM, which gathers its windows
// as it copies them.
//
//   parallel for each matrix, block of M, and block of N    # a group
//     totals[the thread's rows, the thread's columns] = 0
//     for each K block
//       all threads copy lhs[block, K block] and rhs[K block, block] to shared memory
//       for each k step
//         totals += lhs[rows, k] * rhs[k, columns]          # or a warp's mma instructions
//     store epilogue(totals)
//
// This file makes the decisions, and `block_tile.cpp` writes the loops. A product with too few
// blocks is split along K, and one with under four rows gets a thread for each result.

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
    const bool has_few_rows = m_.bounds().high < kFewestRows;
    const MatrixInstruction* mma = find_mma();
    if (!has_few_rows) block_ = mma != nullptr ? decide_mma_block(*mma) : decide_block();
    const int64_t groups = has_few_rows
                               ? ceil_div(estimate_size(n_), builder_.target.device->group_threads)
                               : groups_for(block_);
    if (const auto joining = split_reduction(builder_, nest_, groups, kShortestPart))
      return schedule_elements(builder_, *joining);
    pack_weights();
    if (has_few_rows) return schedule_elements(builder_, nest_);
    const Exprs blocks{ceil_div(m_, block_.m), ceil_div(n_, block_.n)};
    builder_.groups(concat(extents_of(contraction_.batch), blocks), block_.threads(),
                    [&](const Exprs& group) {
                      BlockTile(builder_, nest_, contraction_, block_)
                          .emit(with({}, contraction_.batch, group),
                                group[group.size() - 2] * block_.m, m_, group.back() * block_.n);
                    });
    return "contraction";
  }

 private:
  int64_t groups_for(const BlockShape& block) const {
    return estimate_size(product(extents_of(contraction_.batch))) *
           ceil_div(estimate_size(m_), block.m) * ceil_div(estimate_size(n_), block.n);
  }

  /// Returns the instruction for tensor cores, if the operands are float16 or may be rounded to it.
  const MatrixInstruction* find_mma() const {
    const auto is_float16 = [](const Operand& one) { return one.view.type() == DType::Float16; };
    const bool are_float16 = builder_.numerics.precision == DType::Float16 ||
                             (is_float16(contraction_.lhs) && is_float16(contraction_.rhs));
    const MatrixInstruction* mma =
        builder_.target.find_instruction({DType::Float16, DType::Float16});
    return are_float16 && mma != nullptr && mma->accumulator == type_ ? mma : nullptr;
  }

  BlockShape decide_mma_block(const MatrixInstruction& mma) const {
    const auto shaped = [&](int64_t m, int64_t n) { return BlockShape::for_mma(mma, m, n); };
    const auto fills = [&](int64_t rows, int64_t columns) {
      return groups_for(shaped(rows, columns)) >= builder_.target.device->enough_groups / 2;
    };
    const int64_t rows =
        builder_.decider.choose("block_rows", fills(128, 64) ? 128 : 64, {32, 64, 128});
    const int64_t preferred = fills(rows, 64) && estimate_size(n_) > 32 ? 64 : 32;
    return shaped(rows, builder_.decider.choose("block_columns", preferred, {16, 32, 64}));
  }

  /// Prefers the largest block that is over half used and gives enough groups, or else a small one.
  BlockShape decide_block() {
    const std::vector<BlockShape> blocks{
        {128, 64, 16, 8, 8}, {64, 64, 16, 8, 4}, {32, 64, 16, 4, 4}, {64, 16, 16, 4, 4}};
    const auto narrow = filter(blocks, [&](const BlockShape& one) {
      return one.n < 2 * estimate_size(n_) && one.m < 2 * estimate_size(m_) && one.n > 16;
    });
    const auto enough = std::ranges::find_if(narrow, [&](const BlockShape& one) {
      return groups_for(one) >= builder_.target.device->enough_groups;
    });
    BlockShape block = enough != narrow.end() ? *enough : blocks[estimate_size(n_) > 32 ? 2 : 3];
    Decider& decider = builder_.decider;
    const Device& gpu = *builder_.target.device;
    const auto choose = [&](std::string_view name, int64_t& value, const Integers& all,
                            std::string_view limit, const auto& is_legal) {
      const Integers legal = filter(all, is_legal);
      value = decider.choose(name, contains(legal, value) ? value : legal.back(), legal, limit);
    };
    const auto any = [](int64_t) { return true; };
    choose("block_rows", block.m, {16, 32, 64, 128}, "", any);
    choose("block_columns", block.n, {16, 32, 64, 128}, "", any);
    choose("block_depth", block.k, {8, 16, 32}, "a K block must fit the shared memory",
           [&](int64_t k) {
             return (block.m + 1 + block.n + 1) * k * byte_size(type_) <= gpu.shared_bytes;
           });
    constexpr std::string_view kLimit = "a group has only so many threads";
    choose("rows", block.thread_m, {1, 2, 4, 8}, kLimit,
           [&](int64_t rows) { return block.m / rows * (block.n / 8) <= gpu.group_threads; });
    choose("columns", block.thread_n, {1, 2, 4, 8}, kLimit, [&](int64_t columns) {
      return block.threads_along_m() * (block.n / columns) <= gpu.group_threads;
    });
    return block;
  }

  /// Stores constant weights with N last, as the threads read them, and as float16 for `mma`.
  void pack_weights() {
    const Expr view = contraction_.rhs.view;
    const bool narrows = block_.mma != nullptr && contraction_.rhs.is_plain();
    const Exprs order =
        concat(concat(contraction_.batch, nest_.reduce_axes), {contraction_.column});
    const Formula packed{filter(order, [&](const Expr& one) { return depends_on(view, one); }),
                         narrows ? cast(block_.mma->rhs, view) : view};
    if (!builder_.is_constant(contraction_.rhs.load().source()) || !packed.symbols().empty() ||
        (stride_of(contraction_.rhs, contraction_.column) == 1 && !narrows))
      return;
    contraction_.rhs.view =
        builder_.b.load(builder_.pack(packed), flatten(packed.axes, extents_of(packed.axes)));
    nest_.term = contraction_.expr();
  }

  ScheduleBuilder& builder_;
  Nest nest_;
  Contraction contraction_;
  DType type_ = nest_.term.type();
  Expr m_ = product(extents_of(contraction_.rows));
  Expr n_ = contraction_.column.extent();
  BlockShape block_ = {};
};

}  // namespace

std::string schedule_contraction(ScheduleBuilder& builder, const Nest& nest,
                                 const Contraction& contraction) {
  return ContractionTemplate(builder, nest, contraction).run();
}

}  // namespace tenon::gpu
