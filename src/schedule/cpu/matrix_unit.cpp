// The contraction template for a matrix unit, such as Intel's AMX. Four of its eight tile registers
// hold a patch of 2 x 2 tiles of sums, and two hold each operand. So a k step loads four tiles for
// four products. A panel of the rhs is one tile wide, which makes each of its tiles contiguous.
//
//   parallel for each matrix, block of rows, and span of columns
//     pack those of the block's lhs rows that cannot be read in place
//     for each patch of the block and the span, and then once more
//       tiles of sums = 0
//       for each k step
//         tiles of sums += tiles of the lhs * tiles of the rhs
//         store the epilogue of a few rows of the patch before
//       finished = tiles of sums
//
// Sums leave the unit only through memory. The vector units apply one patch's epilogue while the
// matrix unit computes the next patch. At the edges, a patch leaves out the tiles that hold
// nothing.

#include "schedule/cpu/matrix_unit.h"

#include "schedule/cpu/contraction_tasks.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Direction = loop::TileCopy::Direction;

/// The tiles along each side of a patch.
constexpr int kSide = 2;
// The sums take the first tile registers.
constexpr int kFirstLhsTile = kSide * kSide;
constexpr int kFirstRhsTile = kFirstLhsTile + kSide;
static_assert(kFirstRhsTile + kSide == loop::kTileRegisters);

/// The lhs as evenly spaced rows, each of which is contiguous.
struct PlainMatrix {
  /// Whether a tile can be loaded from there: its rows are whole cache lines, and K is not padded.
  Expr suits_tiles = boolean(false);
  /// The position of a matrix's first element, in terms of the batch's axes.
  Expr start = 0;
  Expr row_stride = 0;
};

PlainMatrix as_plain_matrix(const Contraction& contraction, const LhsRows& lhs,
                            const MatrixInstruction& instruction) {
  if (lhs.fill.type() != instruction.lhs || !lhs.inside.is_true() || lhs.stride != 1 ||
      lhs.k_axes.size() != 1)
    return {};
  const auto stride = stride_along(lhs.position, contraction.rows.back());
  if (!stride) return {};
  const Exprs& rows = contraction.rows;
  const Expr start = lhs.position - flatten(rows, extents_of(rows)) * *stride;
  if (depends_on_any(start, rows) || depends_on_any(*stride, concat(rows, contraction.batch)))
    return {};
  const auto is_aligned = [&](const Expr& size) {
    return equal(floor_mod(size, instruction.k), 0);
  };
  return {is_aligned(start) & is_aligned(*stride) & is_aligned(lhs.segment_length()), start,
          *stride};
}

/// Where a patch lies in its matrix.
struct Patch {
  Expr first_row;
  Expr height;
  /// The number along N of its pair of panels.
  Expr group;
};

class MatrixUnitTemplate {
 public:
  MatrixUnitTemplate(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction,
                     Operands& operands)
      : builder_(builder),
        contraction_(contraction),
        operands_(operands),
        tasks_(builder, nest, contraction) {
    builder.decide_interleave(nest);
  }

  void run() {
    // Several tasks for each thread even out their speeds.
    constexpr int64_t kTasksOfAThread = 4;
    if (builder_.only_decides) return;
    operands_.allocate(unit_.n, kSide, block_rows_, axis("k_block", 1));
    const Expr patches = ceil_div(m_, patch_rows_);
    const Expr blocks = ceil_div(patches, block_rows_ / patch_rows_);
    Expr spans = min(groups_, 1);
    if (!builder_.part) {
      const Expr others = max(product(extents_of(contraction_.batch)) * blocks, 1);
      spans = min(groups_, ceil_div(thread_count() * kTasksOfAThread, others));
    }
    tasks_.for_each({blocks, spans}, [&](const Task& task, const Exprs& point) {
      const auto share = [&](const Expr& count, const Expr& part, const Expr& parts) {
        return b_.let("start", floor_div(count * part, max(parts, 1)));
      };
      task_ = task;
      first_row_ = share(patches, point[0], blocks) * patch_rows_;
      const Expr end = min(share(patches, point[0] + 1, blocks) * patch_rows_, m_);
      rows_ = b_.let("rows", clamp(end - first_row_, 1, block_rows_));
      const Expr is_plain = substitute(plain_.suits_tiles, task.at);
      rows_in_place_ = b_.let("in_place", select(is_plain, rows_ - floor_mod(rows_, unit_.m), 0));
      tasks_.once_for_block(task, point[0], point[1], [&] { pack_lhs(); });
      const Expr first_group = share(groups_, point[1], spans);
      emit_patches(first_group, share(groups_, point[1] + 1, spans) - first_group);
    });
  }

 private:
  /// Prefers as many rows of the lhs as a quarter of the L2 cache holds.
  int64_t decide_block_rows() {
    constexpr int64_t kMostRows = 256;
    const int64_t row_bytes = std::max<int64_t>(packed_lhs_.estimated_row_bytes(), 1);
    const int64_t rows =
        std::clamp(builder_.target.processor.l2_bytes / 4 / row_bytes, 2 * patch_rows_, kMostRows);
    const Integers choices =
        map(Integers{1, 2, 4, 8, 16, 32}, [&](int64_t patches) { return patches * patch_rows_; });
    return builder_.decider.choose("block_rows", rows / patch_rows_ * patch_rows_, choices);
  }

  /// A tile that would reach past the last row is packed too, so that it reads nothing outside.
  void pack_lhs() {
    b_.loop("row", b_.let("rows", max(rows_ - rows_in_place_, 0)), [&](const Expr& row) {
      const Expr slot = rows_in_place_ + row;
      const Substitution at = tasks_.locate_rows(task_, first_row_ + slot, 1)[0];
      packed_lhs_.pack(with(at, {packed_lhs_.slot()}, {slot}));
    });
  }

  void emit_patches(const Expr& first_group, const Expr& groups) {
    const Expr down = b_.let("patches", ceil_div(rows_, patch_rows_));
    const Expr count = b_.let("count", max(groups * down, 0));
    const auto locate = [&](const Expr& number) {
      const Expr row = b_.let("row", floor_mod(number, down) * patch_rows_);
      return Patch{row, b_.let("height", clamp(rows_ - row, 1, patch_rows_)),
                   b_.let("group", first_group + floor_div(number, down))};
    };
    b_.loop("patch", count + 1, [&](const Expr& number) {
      const Expr has_work = number < count;
      const Patch patch = locate(min(number, max(count - 1, 0)));
      const Patch before = locate(max(number - 1, 0));
      const Exprs panels = map(iota(0, kSide), [&](int64_t i) {
        return task_.matrix * panels_ + b_.let("panel", min(patch.group * kSide + i, panels_ - 1));
      });
      b_.when(has_work, [&] {
        b_.when(equal(patch.first_row, 0), [&] { operands_.expand_rhs(panels, 0); });
        for (int tile = 0; tile < kSide * kSide; ++tile) b_.on_tiles(loop::TileZero{tile});
      });
      const auto lhs = map(iota(0, kSide), [&](int64_t i) { return view_lhs(patch, i); });
      const Expr steps = b_.let("steps", select(has_work, max(k_tiles_, 1), 1));
      const Expr pending = b_.let("pending", select(number > 0, before.height, 0));
      const Expr rate = b_.let("rate", ceil_div(pending, steps));
      b_.loop("k", steps, [&](const Expr& k) {
        b_.when(has_work & (k < k_tiles_), [&] {
          multiply(patch, lhs, panels, k);
          prefetch_next_panels(panels, floor_div(patch.first_row, patch_rows_), down, k);
        });
        b_.loop("row", b_.let("rows", clamp(pending - k * rate, 0, rate)),
                [&](const Expr& row) { write_row(before, k * rate + row); });
      });
      b_.when(has_work, [&] { store_sums(patch); });
    });
  }

  /// A view of the lhs from the first row of one of the patch's tiles, and the stride of its rows.
  std::pair<int, Expr> view_lhs(const Patch& patch, int64_t tile) {
    const Expr row = patch.first_row + tile * unit_.m;
    const Expr& stride = packed_lhs_.row_stride();
    const int packed = b_.view(operands_.lhs_buffer(), row * stride);
    if (plain_.suits_tiles.is_false()) return {packed, stride};
    const Expr is_in_place = row < rows_in_place_;
    const Expr start = substitute(plain_.start, task_.at) +
                       (task_.first_row + first_row_ + row) * plain_.row_stride;
    return {b_.view(operands_.choice().lhs.buffer, start, is_in_place, packed),
            b_.let("stride", select(is_in_place, plain_.row_stride, stride))};
  }

  Expr is_tall(const Patch& patch) const { return patch.height > unit_.m; }
  Expr is_wide(const Patch& patch) const {
    return floor_mod(panels_, kSide) == 0 ? boolean(true) : patch.group * kSide + 1 < panels_;
  }

  /// Emits one k step. Each tile is loaded just before its first use.
  void multiply(const Patch& patch, const std::vector<std::pair<int, Expr>>& lhs,
                const Exprs& panels, const Expr& k) {
    const auto [rhs, starts] = operands_.rhs_block(panels, 0);
    // The next patch has the same panels and other rows, so the rows need not stay in cache.
    const auto load_lhs = [&](int i) {
      b_.on_tiles(loop::TileCopy{Direction::Stream, kFirstLhsTile + i, lhs[i].first, k * unit_.k,
                                 lhs[i].second});
    };
    const auto load_rhs = [&](int i) {
      b_.on_tiles(loop::TileCopy{Direction::Load, kFirstRhsTile + i, rhs,
                                 starts[i] + k * loop::kTileRows * unit_.n, unit_.n});
    };
    const auto add_product = [&](int row, int column) {
      b_.on_tiles(loop::TileProduct{&unit_, (row * kSide) + column, kFirstLhsTile + row,
                                    kFirstRhsTile + column});
    };
    load_lhs(0);
    load_rhs(0);
    add_product(0, 0);
    b_.when(is_wide(patch), [&] {
      load_rhs(1);
      add_product(0, 1);
    });
    b_.when(is_tall(patch), [&] {
      load_lhs(1);
      add_product(1, 0);
      b_.when(is_wide(patch), [&] { add_product(1, 1); });
    });
  }

  /// Constant weights start outside the caches. The `patches` that share a pair of panels each
  /// prefetch a part of the next pair.
  void prefetch_next_panels(const Exprs& panels, const Expr& number, const Expr& patches,
                            const Expr& k) {
    if (builder_.part || !builder_.is_constant(contraction_.rhs.load().source())) return;
    const PackedRhs& rhs = operands_.packed_rhs();
    const int64_t line = kCacheLine / rhs.word_bytes();
    const int64_t lines =
        ceil_div(int64_t{kSide} * loop::kTileRows * operands_.stored_words_in_k_step(), line);
    const Expr share = b_.let("share", ceil_div(lines, patches));
    const Expr start =
        operands_.stored_position(panels[0] + kSide, 0) + (number * k_tiles_ + k) * share * line;
    b_.loop("line", share, [&](const Expr& i) { b_.prefetch(rhs.buffer(), start + i * line, 2); });
  }

  void store_sums(const Patch& patch) {
    for (int tile = 0; tile < kSide * kSide; ++tile) {
      const int row = tile / kSide;
      const int column = tile % kSide;
      b_.when((boolean(row == 0) | is_tall(patch)) & (boolean(column == 0) | is_wide(patch)), [&] {
        b_.on_tiles(loop::TileCopy{Direction::Store, tile, finished_,
                                   (row * unit_.m * patch_columns_) + (column * unit_.n),
                                   patch_columns_});
      });
    }
  }

  void write_row(const Patch& patch, const Expr& row) {
    const Expr column = patch.group * patch_columns_;
    const auto write = [&](const Expr& count) {
      tasks_.write_row(task_, first_row_ + patch.first_row + row, column, count, finished_,
                       row * patch_columns_);
    };
    const Expr rest = floor_mod(n_, patch_columns_);
    b_.when(
        rest == 0 ? boolean(true) : column + patch_columns_ <= n_, [&] { write(patch_columns_); },
        [&] { write(rest); });
  }

  ScheduleBuilder& builder_;
  loop::Builder& b_ = builder_.b;
  const Contraction& contraction_;
  Operands& operands_;
  ContractionTasks tasks_;
  const MatrixInstruction& unit_ = *operands_.choice().tile_instruction;
  PackedLhs& packed_lhs_ = *operands_.packed_lhs();
  const PlainMatrix plain_ = as_plain_matrix(contraction_, operands_.choice().lhs, unit_);
  const int64_t patch_rows_ = int64_t{kSide} * unit_.m;
  const int64_t patch_columns_ = int64_t{kSide} * unit_.n;
  const int64_t block_rows_ = decide_block_rows();
  const Expr m_ = tasks_.m();
  const Expr n_ = contraction_.column.extent();
  const Expr k_tiles_ = floor_div(operands_.k_steps(), loop::kTileRows);
  /// The panels of one matrix, and their pairs.
  const Expr panels_ = ceil_div(n_, unit_.n);
  const Expr groups_ = ceil_div(panels_, kSide);
  /// A patch's sums, on their way to the epilogue.
  const int finished_ = b_.add_buffer("finished", unit_.accumulator, patch_rows_* patch_columns_,
                                      loop::Buffer::Space::Stack);

  // The task's matrix and its block of rows, whose first `rows_in_place_` are not packed.
  Task task_;
  Expr first_row_;
  Expr rows_;
  Expr rows_in_place_;
};

}  // namespace

void schedule_on_matrix_unit(ScheduleBuilder& builder, const Nest& nest,
                             const Contraction& contraction, Operands& operands) {
  MatrixUnitTemplate(builder, nest, contraction, operands).run();
}

}  // namespace tenon::cpu
