// Tiles of rows meet panels of columns. The left factor is read in place, and the right one is
// packed in the order that it is read. If all of it stays in cache, each tile takes every panel in
// turn. Otherwise a block of tiles shares one panel, and prefetches the next.

#include "kernel/cost.h"
#include "schedule/cpu/left_rows.h"
#include "schedule/cpu/tile.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;

class ContractionTemplate {
 public:
  ContractionTemplate(Sketch& sketch, const Nest& nest, const Contraction& contraction)
      : sketch_(sketch),
        b_(sketch.b),
        nest_(nest),
        axes_(contraction),
        type_(nest.term.type()),
        rows_(sketch.part ? sketch.part->count : product(extents_of(axes_.rows))),
        columns_(axes_.column.extent()),
        depth_(product(extents_of(nest.reduce_axes))),
        size_{sketch.part ? sketch.part->typical_count : typical(rows_), typical(columns_),
              typical(depth_), byte_size(type_), rows_.is_constant()},
        shape_(choose_tile(size_, sketch.target)),
        tile_(sketch, type_, shape_),
        panels_(ceil_div(columns_, tile_.panel_width())),
        left_(find_left_rows(sketch, nest, contraction)),
        right_(pack_right()),
        edge_(b_.add_buffer("edge", type_, shape_.rows * tile_.columns(), Space::Stack)) {
    if (!left_.inside.is_true())
      zeros_ = b_.add_buffer("zeros", type_, left_.depth.back().extent(), Space::Zeros);
  }

  void run() {
    const bool fits_cache = fits(size_.columns * size_.depth, 2);
    if (shape_.panels > 1) {
      for_each_task({ceil_div(panels_, shape_.panels)},
                    [&](const Exprs& task) { emit_tile(0, task[0] * shape_.panels); });
    } else if (fits_cache && size_.rows > shape_.rows) {
      for_each_task({tile_.count_for(rows_)}, [&](const Exprs& task) {
        b_.loop("panel", panels_, [&](const Expr& panel) { emit_tile(task[0], panel); });
      });
    } else {
      run_in_blocks();
    }
  }

 private:
  /// Whether elements take no more than a share of the second-level cache.
  bool fits(int64_t elements, int shares) const {
    return elements <= sketch_.target.l2_bytes / shares / size_.element_bytes;
  }

  int pack_right() {
    const Expr panel = axis("panel", panels_);
    const Expr within = axis("within", tile_.panel_width());
    const Expr column = panel * tile_.panel_width() + within;
    const Expr element = substitute(left_.right, {{axes_.column, column}});
    return sketch_.pack({concat(concat(axes_.batch, {panel}), concat(left_.depth, {within})),
                         guarded(column < columns_, element, real(type_, 0))});
  }

  /// For each matrix of the batch, and each point of `extents`.
  void for_each_task(const Exprs& extents, const std::function<void(const Exprs&)>& body) {
    const Exprs batch = extents_of(axes_.batch);
    const Expr all_rows = product(extents_of(axes_.rows));
    split_ = tile_.split(rows_);
    sketch_.tasks(sketch_.part ? extents : concat(batch, extents), [&](const Exprs& task) {
      Exprs matrix = take(task, task.size() - extents.size());
      if (const auto& part = sketch_.part) {
        const Expr number =
            b_.let_below("matrix", floor_div(part->first, all_rows), product(batch));
        matrix = unflatten(number, batch);
        first_row_ = b_.let("first_row", part->first - number * all_rows);
      }
      at_ = with({}, axes_.batch, matrix);
      matrix_start_ = flatten(matrix, batch) * panels_ * depth_ * tile_.panel_width();
      body(drop(task, task.size() - extents.size()));
    });
  }

  void run_in_blocks() {
    constexpr int64_t kMostBlockRows = 256;
    const int64_t most_tiles = kMostBlockRows / shape_.rows;
    const Expr tiles = tile_.count_for(rows_);
    const Expr blocks = ceil_div(tiles, most_tiles);
    split_depth();
    if (slice_.defined())
      partial_ = b_.add_buffer("partial", type_, most_tiles * shape_.rows * tile_.columns(),
                               Space::Scratch);
    for_each_task({blocks, panels_}, [&](const Exprs& task) {
      const Expr most = b_.let("most", clamp(ceil_div(tiles, max(blocks, 1)), 1, most_tiles));
      const Expr count = b_.let("tiles", clamp(tiles - task[0] * most, 0, most));
      share_ = tile_.share_of(tile_.panel_width(), count);
      b_.loop("slice", slice_.defined() ? slice_.extent() : 1, [&](const Expr& slice) {
        if (slice_.defined()) at_[slice_] = slice;
        b_.loop("tile", count, [&](const Expr& tile) {
          tile_in_block_ = tile;
          emit_tile(task[0] * most + tile, task[1]);
        });
      });
    });
  }

  /// A panel and the next must both stay in cache, so a deep one is taken in slices.
  void split_depth() {
    constexpr int64_t kShortestSlice = 256;
    const auto extent = left_.depth[0].extent().as_integer();
    const int64_t elements = size_.depth * tile_.panel_width();
    if (!extent || size_.rows <= shape_.rows || fits(elements, 3) || !depth_.is_constant()) return;
    int64_t slices = 1;
    for (int64_t more = 2; size_.depth / more >= kShortestSlice && !fits(elements / slices, 4);
         ++more) {
      if (*extent % more == 0) slices = more;
    }
    if (slices == 1) return;
    slice_ = axis("slice", slices);
    const Expr rest = axis("rest", *extent / slices);
    if (left_.depth.size() == 1)
      left_.position = left_.position + slice_ * rest.extent() * left_.stride;
    left_.respell(0, {slice_ * rest.extent() + rest}, {rest});
  }

  void emit_tile(const Expr& number, const Expr& panel) {
    const Expr slice = slice_.defined() ? at_.at(slice_) : 0;
    const Expr is_last = slice_.defined() ? equal(slice + 1, slice_.extent()) : boolean(true);
    const Expr partial = slice_.defined() ? tile_in_block_ * shape_.rows * tile_.columns() : 0;
    first_column_ = panel * tile_.panel_width();
    const Expr from_registers = boolean(writes_from_registers()) & is_wide();

    const auto [first, height] = tile_.locate(number, split_, [&](const Expr& start, int count) {
      const std::vector<Substitution> rows = locate_rows(first_row_ + start, count);
      b_.when(is_last, [&] { prefetch_epilogue(rows); });
      b_.when(
          equal(slice, 0), [&] { tile_.clear(count); },
          [&] { tile_.restore(count, partial_, partial, tile_.columns()); });
      multiply(rows, panel, slice);
      b_.when(
          is_last,
          [&] {
            b_.when(
                from_registers,
                [&] {
                  tile_.for_each(count, [&](int row, const Expr& column, const Expr& total) {
                    sketch_.write(nest_, point_of(rows[row], column, total));
                  });
                },
                [&] { tile_.save(count, edge_, 0, tile_.columns()); });
          },
          [&] { tile_.save(count, partial_, partial, tile_.columns()); });
    });
    b_.when(is_last & !from_registers, [&] { write_from_memory(first_row_ + first, height); });
  }

  /// Division by a symbol is slow, so only the first row takes any.
  std::vector<Substitution> locate_rows(const Expr& first, int count) {
    const Exprs extents = extents_of(axes_.rows);
    Exprs coordinates = unflatten(first, extents);
    std::vector<Substitution> rows;
    for (int row = 0; row < count; ++row) {
      if (row > 0) advance(coordinates, extents);
      for (size_t i = 0; coordinates.size() > 1 && i < coordinates.size(); ++i)
        coordinates[i] = b_.let_below("row", coordinates[i], extents[i]);
      rows.push_back(with(at_, axes_.rows, coordinates));
    }
    return rows;
  }

  static void advance(Exprs& coordinates, const Exprs& extents) {
    Expr carry = 1;
    for (size_t i = coordinates.size(); i-- > 1;) {
      const Expr next = coordinates[i] + carry;
      coordinates[i] = select(next < extents[i], next, 0);
      carry = select(next < extents[i], 0, 1);
    }
    coordinates[0] = coordinates[0] + carry;
  }

  void multiply(const std::vector<Substitution>& rows, const Expr& panel, const Expr& slice) {
    const Exprs outer = take(left_.depth, left_.depth.size() - 1);
    const Expr length = left_.depth.back().extent();
    const Expr depth = product(extents_of(left_.depth));
    const Exprs starts = map(iota(0, shape_.panels), [&](int64_t i) {
      // Past the last panel, a row repeats it.
      const Expr own = i == 0 ? panel : b_.let("panel", min(panel + i, panels_ - 1));
      return matrix_start_ + (own * depth_ + slice * depth) * tile_.panel_width();
    });
    b_.loops(outer, [&](const Exprs& point) {
      const Expr done = flatten(point, extents_of(outer)) * length;
      Steps steps{length, {}, left_.stride, right_, map(starts, [&](const Expr& start) {
                    return start + done * tile_.panel_width();
                  })};
      for (const Substitution& row : rows) {
        const Substitution at = with(row, outer, point);
        steps.rows.push_back(tile_.row_at(left_.buffer, substitute(left_.position, at),
                                          substitute(left_.inside, at), zeros_));
      }
      if (share_.defined()) {
        const Expr next = starts[0] + depth * tile_.panel_width();
        steps.upcoming.push_back({right_, next + (tile_in_block_ * depth + done) * share_, share_});
      }
      tile_.accumulate(steps);
    });
  }

  /// A block goes down the columns of its results, which the processor does not foresee. So a tile
  /// asks for the lines that its epilogue will touch, if they are too many to be in cache.
  void prefetch_epilogue(const std::vector<Substitution>& rows) {
    if (sketch_.part || fits(size_.rows * size_.columns, 2)) return;
    const Exprs accesses = streamed_by_epilogue(nest_, axes_);
    for (const Substitution& row : rows) {
      for (const Expr& access : accesses) {
        for (int column = 0; column < tile_.columns();
             column += kCacheLine / byte_size(access.type())) {
          b_.prefetch(
              access.source(),
              substitute(access.operand(0), with(row, {axes_.column}, {first_column_ + column})),
              1);
        }
      }
    }
  }

  Substitution point_of(const Substitution& row, const Expr& column, const Expr& total) const {
    return with(row, {axes_.column, nest_.reduced}, {first_column_ + column, total});
  }

  void write_from_memory(const Expr& first_row, const Expr& rows) {
    const auto write_columns = [&](const Expr& count) {
      b_.loop("row", rows, [&](const Expr& row) {
        const Substitution at = locate_rows(first_row + row, 1)[0];
        sketch_.write_run(nest_, count, [&](const Expr& column) {
          return point_of(at, column, b_.load(edge_, row * tile_.columns() + column));
        });
      });
    };
    const Expr rest = floor_mod(columns_, tile_.columns());
    b_.when(
        is_wide() & boolean(!writes_from_registers()), [&] { write_columns(tile_.columns()); },
        [&] { write_columns(rest); });
  }

  /// Whether all the tile's columns exist.
  Expr is_wide() const {
    return floor_mod(columns_, tile_.columns()) == 0 ? boolean(true)
                                                     : first_column_ + tile_.columns() <= columns_;
  }

  /// A long epilogue is written once, as a loop, and not for each accumulator.
  bool writes_from_registers() const {
    constexpr int64_t kLongestUnrolledEpilogue = 10;
    return shape_.panels == 1 &&
           count_operations(map(nest_.writes, &Write::value)) <= kLongestUnrolledEpilogue;
  }

  Sketch& sketch_;
  loop::Builder& b_;
  const Nest& nest_;
  const Contraction& axes_;
  DType type_;
  /// Of one matrix, or of the chain's part of it.
  Expr rows_;
  Expr columns_;
  Expr depth_;
  ProductSize size_;
  TileShape shape_;
  Tile tile_;
  Expr panels_;
  LeftRows left_;
  int right_;
  int edge_;
  int zeros_ = -1;
  /// If the depth is split: its outermost axis, and where totals wait between slices.
  Expr slice_;
  int partial_ = -1;
  // Of the tile being written.
  Substitution at_;
  Tile::Split split_;
  Expr first_row_ = 0;
  Expr first_column_;
  Expr matrix_start_;
  Expr tile_in_block_;
  Expr share_;
};

}  // namespace

void schedule_contraction(Sketch& sketch, const Nest& nest, const Contraction& contraction) {
  ContractionTemplate(sketch, nest, contraction).run();
}

}  // namespace tenon::cpu
