// A group takes a few queries through all three stages of attention. Their scores stay in shared
// memory if those have a fixed size that fits, and otherwise in the group's scratch memory.

#include "schedule/gpu/block.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

constexpr BlockShape kShape{
    .rows = 16, .columns = 64, .depth = 16, .thread_rows = 2, .thread_columns = 4};

/// `first` counts rows through the batch, but all lie in one matrix.
void emit_product(ScheduleBuilder& builder, const Nest& nest, const Expr& first,
                  const Expr& count) {
  loop::Builder& b = builder.b;
  const Contraction axes = as_contraction(nest, [](int) { return true; }).value_or(Contraction{});
  const Expr rows = product(extents_of(axes.rows));
  const Expr matrix = b.let("matrix", floor_div(first, rows));
  const Substitution at = with({}, axes.batch, locate(b, matrix, extents_of(axes.batch)));
  const Expr row = b.let("first_row", max(first - matrix * rows, 0));
  BlockTile block(builder, nest, axes, kShape);
  b.loop("block", ceil_div(axes.column.extent(), kShape.columns),
         [&](const Expr& number) { block.emit(at, row, row + count, number * kShape.columns); });
}

}  // namespace

void schedule_chain(ScheduleBuilder& builder, const Chain& chain) {
  using Space = loop::Buffer::Space;
  loop::Builder& b = builder.b;
  builder.groups(
      {chain.groups, ceil_div(chain.slabs, kShape.rows)}, kShape.threads(),
      [&](const Exprs& group) {
        const Expr first = b.let("first", group[0] * chain.slabs + group[1] * kShape.rows);
        const Expr count =
            b.let("count", clamp(chain.slabs - group[1] * kShape.rows, 1, kShape.rows));
        std::vector<Stage> stages = builder.kernel.stages;
        for (const int link : {chain.first_link, chain.second_link}) {
          const KernelBuffer& slab = builder.kernel.buffers[link];
          const Expr size = slab.size * kShape.rows;
          // The products' slices take a third of it.
          const bool fits =
              size.is_constant() && byte_size(slab.dtype) <= 4 &&
              size.bounds().high * byte_size(slab.dtype) <= builder.target.device->shared_bytes / 4;
          const int own =
              b.add_buffer("link", slab.dtype, size, fits ? Space::Shared : Space::Scratch);
          for (Stage& stage : stages) relocate(stage, link, own, -first * slab.size);
        }
        emit_product(builder, stages[0].nests[0], first, count);
        emit_rows(builder, stages[1], builder.threads / static_cast<int>(kShape.rows), first,
                  first + count);
        emit_product(builder, stages[2].nests[0], first, count);
      });
}

}  // namespace tenon::gpu
