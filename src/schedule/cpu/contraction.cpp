// The contraction template: a blocked GEMM, `result[M, N] = epilogue(lhs[M, K] * rhs[K, N])`. It
// follows Goto and van de Geijn, "Anatomy of High-Performance Matrix Multiplication" (2008), and
// BLIS: a packed rhs, cache blocks, and a micro-kernel on a tile of registers. Unlike there,
// constant weights are packed at compile time, and the lhs is usually read in place. A convolution
// is an implicit GEMM, whose rows are pixels and whose K covers taps and channels.
//
//   pack the rhs as [panel][k step][column]
//   parallel for each matrix, block of rows, and panel
//     pack the block's lhs rows, if the micro-kernel needs that
//     for each K block
//       expand that block of the panel, if the weights are compressed and there are many rows
//       for each tile of rows in the block
//         totals = 0, or what the last K block saved
//         for each k segment                       # such as a convolution's taps
//           for each k step, unrolled              # also prefetches the next panel
//             totals[row, vector] += lhs[row, k] * rhs[k, vector]
//         save the totals, or after the last K block store epilogue(totals)
//
// That is one of three loop orders. `contraction_plan.h` chooses among them, and sizes the cache
// blocks and the prefetching. `tiling.h` chooses the register tile. `operands.h` lays out the
// operands, `tile.h` writes the K loop, and `micro_kernel.h` a k step. For 4-bit weights the lhs
// may be rounded to int16; a row with an outlier is then computed again in float32, before its
// epilogue. A matrix unit has loops of its own, in `matrix_unit.cpp`.

#include "schedule/cpu/contraction_plan.h"
#include "schedule/cpu/contraction_tasks.h"
#include "schedule/cpu/matrix_unit.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;
using Order = ContractionPlan::Order;

/// One pass of a tile over a K block.
struct TilePass {
  /// The tile's number along M.
  Expr number;
  /// The number along N of the group of panels that the tile reads at once.
  Expr panel_group;
  Expr k_block = 0;
  /// The tile's number in its task's block of rows.
  Expr in_block = 0;
  /// In the order `ColumnsOutside`, the words of the rhs to prefetch in each k step.
  Expr prefetch_rate = {};
};

class ContractionEmitter {
 public:
  ContractionEmitter(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction,
                     Operands& operands, const ContractionPlan& plan)
      : builder_(builder),
        nest_(nest),
        contraction_(contraction),
        operands_(operands),
        plan_(plan) {
    operands.allocate(tile_.panel_width(), plan.tile.panels, plan.block_tiles * tile_slots_,
                      k_block_);
    if (plan.k_blocks > 1) partial_ = add_totals("partial", plan.block_tiles, Space::Scratch);
  }

  void run() {
    switch (plan_.order) {
      case Order::Gemv: emit_gemv(); break;
      case Order::RowsOutside: emit_rows_outside(); break;
      case Order::ColumnsOutside: emit_columns_outside(); break;
    }
  }

 private:
  int add_totals(const char* name, int64_t tiles, Space space) {
    return b_.add_buffer(name, operands_.micro_kernel().total_type,
                         tiles * plan_.tile.rows * tile_.columns(), space);
  }

  void emit_gemv() {
    tasks_.for_each({panel_groups_}, [&](const Task& task, const Exprs& point) {
      pack_lhs_once(task, 0, point[0], 0, 1);
      emit_tile(task, {0, point[0]});
    });
  }

  void emit_rows_outside() {
    tasks_.for_each({tile_.count_for(plan_.m)}, [&](const Task& task, const Exprs& tile) {
      pack_lhs(task, tile[0], 1);
      b_.loop("panel", panel_groups_, [&](const Expr& one) { emit_tile(task, {tile[0], one}); });
    });
  }

  void emit_columns_outside() {
    const Expr tiles = tile_.count_for(plan_.m);
    Expr blocks = ceil_div(tiles, plan_.block_tiles);
    // Blocks shrink until each thread has a task.
    if (!builder_.part && contraction_.batch.empty())
      blocks = max(blocks, min(ceil_div(thread_count(), max(panel_groups_, 1)), tiles));
    tasks_.for_each({blocks, panel_groups_}, [&](const Task& task, const Exprs& point) {
      const Expr most =
          b_.let("most", clamp(ceil_div(tiles, max(blocks, 1)), 1, plan_.block_tiles));
      const Expr first = point[0] * most;
      const Expr count = b_.let("tiles", clamp(tiles - first, 0, most));
      pack_lhs_once(task, point[0], point[1], first, count);
      // The block's tiles share the prefetching of the next panel: in a k step, each asks for its
      // part of one row of that panel.
      const Expr sharers = plan_.prefetch_tiles ? *plan_.prefetch_tiles : count;
      const Expr rate = plan_.prefetches_rhs
                            ? tile_.prefetch_rate(operands_.stored_words_in_k_step(), sharers)
                            : Expr();
      b_.loop("k_block", plan_.k_blocks, [&](const Expr& k_block) {
        if (operands_.expands_rhs()) operands_.expand_rhs(panels_of(task, point[1]), k_block);
        b_.loop("tile", count, [&](const Expr& tile) {
          emit_tile(task, {first + tile, point[1], k_block, tile, rate});
        });
      });
    });
  }

  /// Packs the rows of `count` tiles from `first`, if the micro-kernel needs a packed lhs.
  void pack_lhs(const Task& task, const Expr& first, const Expr& count) {
    PackedLhs* packed = operands_.packed_lhs();
    if (packed == nullptr) return;
    const Expr is_in_place = operands_.choice().reads_lhs_in_place();
    b_.loop("tile", select(is_in_place, 0, count), [&](const Expr& tile) {
      const auto [start, height] = tile_.locate(first + tile, split_);
      b_.loop("row", height, [&](const Expr& row) {
        packed->pack(locate_rows(task, start + row, 1, tile * tile_slots_ + row)[0]);
      });
    });
  }

  /// Like `pack_lhs`, but skips the work if this thread's last task had the same block of rows.
  void pack_lhs_once(const Task& task, const Expr& block, const Expr& panel_group,
                     const Expr& first, const Expr& count) {
    if (operands_.packed_lhs() == nullptr) return;
    tasks_.once_for_block(task, block, panel_group, [&] { pack_lhs(task, first, count); });
  }

  /// Binds `count` rows from `first` as `Operands` takes them. A packed lhs has them from `slot`.
  std::vector<Substitution> locate_rows(const Task& task, const Expr& first, int count,
                                        const Expr& slot, const Expr& k_block = 0) {
    std::vector<Substitution> rows = tasks_.locate_rows(task, first, count);
    for (int row = 0; row < count; ++row) {
      rows[row][k_block_] = k_block;
      if (const PackedLhs* packed = operands_.packed_lhs()) rows[row][packed->slot()] = slot + row;
    }
    return rows;
  }

  /// The panels that a tile reads, numbered through the batch. Any beyond the last panel repeat it.
  Exprs panels_of(const Task& task, const Expr& panel_group) {
    const Expr first = panel_group * plan_.tile.panels;
    return map(iota(0, plan_.tile.panels), [&](int64_t i) {
      return task.matrix * panels_ +
             (i == 0 ? first : b_.let("panel", min(first + i, panels_ - 1)));
    });
  }

  Expr is_last_k_block(const TilePass& pass) const {
    return equal(pass.k_block + 1, plan_.k_blocks);
  }
  Expr first_column(const TilePass& pass) const { return pass.panel_group * tile_.columns(); }

  /// Whether all the tile's columns lie within N.
  Expr has_all_columns(const TilePass& pass) const {
    return floor_mod(n_, tile_.columns()) == 0 ? boolean(true)
                                               : first_column(pass) + tile_.columns() <= n_;
  }

  void emit_tile(const Task& task, const TilePass& pass) {
    const int columns = tile_.columns();
    const Expr is_last = is_last_k_block(pass);
    const Expr saved = pass.in_block * plan_.tile.rows * columns;
    const Expr from_registers = boolean(plan_.unrolls_epilogue) & has_all_columns(pass);

    const Expr slot = pass.in_block * tile_slots_;
    const auto emit_rows = [&](const Expr& start, int count) {
      const std::vector<Substitution> rows = locate_rows(task, start, count, slot, pass.k_block);
      const auto write = [&](int row, const Expr& column, const Expr& total) {
        builder_.write(nest_, tasks_.result_at(rows[row], first_column(pass) + column, total));
      };
      const auto finish = [&] {
        b_.when(
            from_registers, [&] { tile_.for_each(count, write); },
            [&] { tile_.save(count, finished_, 0, columns); });
      };
      b_.when(is_last, [&] { prefetch_results(rows, pass); });
      b_.when(
          equal(pass.k_block, 0), [&] { tile_.clear(count); },
          [&] { tile_.restore(count, partial_, saved, columns); });
      const Exprs panels = panels_of(task, pass.panel_group);
      operands_.multiply(tile_, rows, panels, pass.k_block,
                         [&](const Expr& before) { return rhs_prefetches(pass, panels, before); });
      b_.when(is_last, finish, [&] { tile_.save(count, partial_, saved, columns); });
    };
    const auto [first, height] = tile_.branch_on_height(pass.number, split_, emit_rows);
    if (operands_.micro_kernel().has_fixed_point_lhs) {
      b_.loop("row", height, [&](const Expr& row) {
        const Substitution at = locate_rows(task, first + row, 1, slot + row)[0];
        operands_.redo_in_floats(at, panels_of(task, pass.panel_group), finished_, row * columns);
      });
    }
    b_.when(is_last & !from_registers, [&] { write_from_memory(task, pass, first, height); });
  }

  /// `before` counts the k steps of the K block that precede the segment.
  std::vector<Prefetch> rhs_prefetches(const TilePass& pass, const Exprs& panels,
                                       const Expr& before) const {
    if (!plan_.prefetches_rhs) return {};
    const int rhs = operands_.packed_rhs().buffer();
    const Expr k_steps = operands_.k_steps_in_block();
    return map(panels, [&](const Expr& panel) -> Prefetch {
      // A GEMV prefetches the same place in the next group of panels.
      if (plan_.order == Order::Gemv)
        return {rhs, operands_.stored_position(panel + panels.size(), before), tile_.panel_width()};
      // Each tile prefetches its share of the next K block, or of the next group of panels.
      const Expr skipped = select(is_last_k_block(pass), plan_.tile.panels - 1, 0);
      const Expr next = operands_.stored_position(panel + skipped, (pass.k_block + 1) * k_steps);
      const Expr& rate = pass.prefetch_rate;
      return {rhs, next + (pass.in_block * k_steps + before) * rate, rate};
    });
  }

  /// Tiles go down the columns of the result, which hardware prefetchers do not foresee. So a tile
  /// prefetches the cache lines that its epilogue will touch.
  void prefetch_results(const std::vector<Substitution>& rows, const TilePass& pass) {
    if (!plan_.prefetches_results) return;
    const Exprs accesses = streamed_by_epilogue(nest_, contraction_);
    for (const Substitution& row : rows) {
      for (const Expr& access : accesses) {
        const int line = kCacheLine / byte_size(access.type());
        for (int column = 0; column < tile_.columns(); column += line) {
          const Substitution at = with(row, {contraction_.column}, {first_column(pass) + column});
          b_.prefetch(access.source(), substitute(access.operand(0), at), 1);
        }
      }
    }
  }

  /// Applies the epilogue, in a loop, to the totals that a tile has saved in `finished_`.
  void write_from_memory(const Task& task, const TilePass& pass, const Expr& first_row,
                         const Expr& height) {
    const auto write_columns = [&](const Expr& count) {
      b_.loop("row", height, [&](const Expr& row) {
        tasks_.write_row(task, first_row + row, first_column(pass), count, finished_,
                         row * tile_.columns());
      });
    };
    // An unrolled epilogue has stored each full tile from its registers, so only the last, narrow
    // tile of a row comes here.
    b_.when(
        has_all_columns(pass) & boolean(!plan_.unrolls_epilogue),
        [&] { write_columns(tile_.columns()); },
        [&] { write_columns(floor_mod(n_, tile_.columns())); });
  }

  ScheduleBuilder& builder_;
  loop::Builder& b_ = builder_.b;
  const Nest& nest_;
  const Contraction& contraction_;
  Operands& operands_;
  const ContractionPlan& plan_;
  ContractionTasks tasks_{builder_, nest_, contraction_};
  Tile tile_{builder_, plan_.tile, operands_.micro_kernel()};
  const Tile::Split split_ = tile_.split(plan_.m);
  /// The slots that a tile takes in a packed lhs.
  const int64_t tile_slots_ = round_up(plan_.tile.rows, operands_.micro_kernel().m_pack);
  const Expr n_ = contraction_.column.extent();
  /// The panels of one matrix, and the groups in which a tile reads them.
  const Expr panels_ = ceil_div(n_, tile_.panel_width());
  const Expr panel_groups_ = ceil_div(panels_, plan_.tile.panels);
  const Expr k_block_ = axis("k_block", plan_.k_blocks);
  /// A tile's totals, on their way to an epilogue that is a loop.
  const int finished_ = add_totals("finished", 1, Space::Stack);
  /// The totals of a block's tiles between two K blocks.
  int partial_ = -1;
};

}  // namespace

void schedule_contraction(ScheduleBuilder& builder, const Stage& stage,
                          const Contraction& contraction) {
  const Nest& nest = stage.nests[0];
  Operands operands(builder, stage, contraction);
  if (operands.choice().tile_instruction != nullptr) {
    schedule_on_matrix_unit(builder, nest, contraction, operands);
    return;
  }
  const ContractionPlan plan = plan_contraction(builder, nest, contraction, operands);
  if (!builder.only_decides) ContractionEmitter(builder, nest, contraction, operands, plan).run();
}

}  // namespace tenon::cpu
