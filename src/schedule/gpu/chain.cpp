// The GPU's chain template: fused attention. It keeps whole rows of scores, and so is not the
// online softmax of FlashAttention.
//
//   parallel for each head, and block of 16 queries         # a group
//     for each block of keys
//       scores[queries, keys] = first stage                 # a BlockTile
//     each subgroup takes one query through the softmax
//     for each block of columns
//       store last stage(probabilities * values)            # a BlockTile
//
// The scores stay in shared memory if they have a fixed size that fits, and otherwise lie in the
// group's scratch memory.

#include "schedule/gpu/block_tile.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

constexpr BlockShape kShape{.m = 16, .n = 64, .k = 16, .thread_m = 2, .thread_n = 4};

/// Computes `count` rows from `first`, which counts through the batch. They all lie in one matrix.
void emit_contraction(ScheduleBuilder& builder, const Nest& nest, const Expr& first,
                      const Expr& count) {
  loop::Builder& b = builder.b;
  const Contraction contraction = as_contraction(nest, [](int) { return true; }).value();
  const Expr rows = product(extents_of(contraction.rows));
  const Expr matrix = b.let("matrix", floor_div(first, rows));
  const Substitution at =
      with({}, contraction.batch, locate(b, matrix, extents_of(contraction.batch)));
  const Expr row = b.let("first_row", max(first - matrix * rows, 0));
  BlockTile block(builder, nest, contraction, kShape);
  b.loop("block", ceil_div(contraction.column.extent(), kShape.n),
         [&](const Expr& number) { block.emit(at, row, row + count, number * kShape.n); });
}

}  // namespace

void schedule_chain(ScheduleBuilder& builder, const Chain& chain) {
  using Space = loop::Buffer::Space;
  loop::Builder& b = builder.b;
  builder.groups(
      {chain.groups, ceil_div(chain.slabs, kShape.m)}, kShape.threads(), [&](const Exprs& group) {
        const Expr first = b.let("first", group[0] * chain.slabs + group[1] * kShape.m);
        const Expr count = b.let("count", clamp(chain.slabs - group[1] * kShape.m, 1, kShape.m));
        std::vector<Stage> stages = builder.kernel.stages;
        for (const int intermediate : {chain.first_intermediate, chain.second_intermediate}) {
          const KernelBuffer& slab = builder.kernel.buffers[intermediate];
          const Expr size = slab.size * kShape.m;
          // Each may take a quarter of shared memory, since the K blocks take a third.
          const bool fits =
              size.is_constant() && byte_size(slab.dtype) <= 4 &&
              size.bounds().high * byte_size(slab.dtype) <= builder.target.device->shared_bytes / 4;
          const int own =
              b.add_buffer("intermediate", slab.dtype, size, fits ? Space::Shared : Space::Scratch);
          for (Stage& stage : stages) relocate(stage, intermediate, own, -first * slab.size);
        }
        emit_contraction(builder, stages[0].nests[0], first, count);
        emit_rows(builder, stages[1], builder.threads / static_cast<int>(kShape.m), first,
                  first + count);
        emit_contraction(builder, stages[2].nests[0], first, count);
      });
}

}  // namespace tenon::gpu
