// Tiles of rows meet panels of columns. The left factor is read in place, or staged a few rows at a
// time, and the right one is packed in the order that it is read. If all of it stays in cache for
// many rows, each tile takes every panel in turn. Otherwise a block of tiles shares one panel, and
// prefetches the next.

#include "kernel/cost.h"
#include "schedule/cpu/operands.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;

constexpr int64_t kMostBlockRows = 256;

class ContractionTemplate {
 public:
  ContractionTemplate(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction)
      : builder_(builder),
        b_(builder.b),
        decider_(builder.decider),
        nest_(nest),
        axes_(contraction),
        rows_(builder.part ? builder.part->count : product(extents_of(axes_.rows))),
        columns_(axes_.column.extent()),
        operands_(builder, nest, contraction),
        type_(operands_.method().total),
        size_{builder.part ? builder.part->estimated_count : estimate_size(rows_),
              estimate_size(columns_),
              estimate_size(operands_.steps()),
              byte_size(operands_.method().arithmetic.sum),
              rows_.is_constant(),
              operands_.method().temporaries,
              operands_.method().arithmetic.turns > 1,
              byte_size(operands_.method().word_type())},
        shape_(decide_tile(size_, builder.target, builder.decider)),
        tile_(builder, type_, shape_, operands_.method().arithmetic),
        panels_(ceil_div(columns_, tile_.panel_width())),
        groups_(ceil_div(panels_, shape_.panels)),
        edge_(b_.add_buffer("edge", type_, shape_.rows * tile_.columns(), Space::Stack)) {}

  void run() {
    decide_epilogue();
    if (streams()) {
      // Decoding keeps a core too busy for it to look far enough ahead by itself.
      prefetches_ = decider_.flag("prefetch_weights",
                                  operands_.method().elements > 1 || size_.word_bytes < 4);
      operands_.prepare(tile_, 1);
      for_each_task({groups_}, [&](const Exprs& task) {
        stage_once(0, task[0], 0, 1);
        emit_tile(0, task[0]);
      });
    } else if (!decider_.flag("columns_outside", prefers_blocks())) {
      operands_.prepare(tile_, shape_.rows);
      for_each_task({tile_.count_for(rows_)}, [&](const Exprs& task) {
        stage(task[0], 1);
        b_.loop("panel", groups_, [&](const Expr& group) { emit_tile(task[0], group); });
      });
    } else {
      run_in_blocks();
    }
  }

 private:
  /// Whether a single row reads several panels at once.
  bool streams() const { return size_.is_single_row() && shape_.panels > 1; }

  /// Whether elements take no more than a share of the second-level cache.
  bool fits(int64_t elements, int shares, int bytes) const {
    return elements <= builder_.target.processor.l2_bytes / shares / bytes;
  }
  /// The same, for words of the right factor.
  bool fits(int64_t words, int shares) const { return fits(words, shares, size_.word_bytes); }

  /// Weights are in a far cache at first, since those of other layers have passed through.
  bool has_cold_weights() const {
    return !builder_.part && builder_.is_constant(axes_.rhs.load().source());
  }

  bool prefers_blocks() const {
    const int64_t words = size_.columns * size_.depth;
    if (!fits(words, 2) || size_.rows <= shape_.rows) return true;
    // The first tile would wait for all the weights, which takes a third of the time for 49 rows.
    // Blocks hide that, but pay for it at each run of a window.
    const Exprs symbols = variables_in({rows_});
    const int64_t fewest = estimate_size(substitute(rows_, symbols, Exprs(symbols.size(), 1)));
    const int64_t least_bytes = builder_.target.processor.l1_bytes * (symbols.empty() ? 1 : 4);
    return has_cold_weights() && nest_.reduce_axes.size() == 1 && fewest <= kMostBlockRows &&
           words * size_.word_bytes > least_bytes;
  }

  /// For each matrix of the batch, and each point of `extents`.
  void for_each_task(const Exprs& extents, const std::function<void(const Exprs&)>& body) {
    const Exprs batch = extents_of(axes_.batch);
    const Expr all_rows = product(extents_of(axes_.rows));
    split_ = tile_.split(rows_);
    builder_.tasks(builder_.part ? extents : concat(batch, extents), [&](const Exprs& task) {
      Exprs matrix = take(task, task.size() - extents.size());
      if (const auto& part = builder_.part) {
        const Expr number =
            b_.let_below("matrix", floor_div(part->first, all_rows), product(batch));
        matrix = unflatten(number, batch);
        first_row_ = b_.let("first_row", part->first - number * all_rows);
      }
      at_ = with({}, axes_.batch, matrix);
      matrix_ = flatten(matrix, batch);
      body(drop(task, task.size() - extents.size()));
    });
  }

  /// Stages the rows of some tiles, if the method needs that.
  void stage(const Expr& first_tile, const Expr& tiles) {
    if (!operands_.stages()) return;
    first_staged_ = b_.let("first_staged", Tile::first_row(first_tile, split_));
    fill_slots(first_tile + tiles);
  }

  /// The same, for a block whose tasks take a turn each, unless the thread's last task has done it.
  void stage_once(const Expr& block, const Expr& turn, const Expr& first_tile, const Expr& tiles) {
    if (!operands_.stages()) return;
    first_staged_ = b_.let("first_staged", Tile::first_row(first_tile, split_));
    if (builder_.part) {
      b_.when(equal(turn, 0), [&] { fill_slots(first_tile + tiles); });
      return;
    }
    const int tag = b_.add_buffer("held_block", DType::Index, 1, Space::ThreadTag);
    const Expr name = matrix_ * rows_ + block + 1;
    b_.when(!equal(b_.load(tag, 0), name), [&] {
      b_.store(tag, 0, name);
      fill_slots(first_tile + tiles);
    });
  }

  void fill_slots(const Expr& end_tile) {
    const Expr count = min(Tile::first_row(end_tile, split_), rows_) - first_staged_;
    b_.loop("slot", b_.let("slots", max(count, 0)),
            [&](const Expr& slot) { operands_.stage(locate_rows(first_staged_ + slot, 1)[0]); });
  }

  /// How many rows stay in the second-level cache while the panels pass.
  int64_t rows_in_cache() const {
    const int64_t cache = builder_.target.processor.l2_bytes;
    if (operands_.stages()) return cache / 2 / std::max<int64_t>(operands_.staged_bytes(), 1);
    if (operands_.method().elements > 1) return kMostBlockRows;
    // Each block reads the weights again, so longer rows than this do not shrink it further. On
    // Zen 3, blocks of about 100 rows make ViT and Whisper's encoder 3% faster than those of 256.
    constexpr int64_t kLongestRowBytes = 1792;
    return cache / 3 / std::clamp<int64_t>(size_.depth * size_.element_bytes, 1, kLongestRowBytes);
  }

  int64_t decide_tiles_in_block() const {
    constexpr int64_t kFewestRows = 24;
    const int64_t room = rows_in_cache();
    const Integers choices = filter(Integers{24, 48, 96, 160, 256, 512, 1024}, [&](int64_t rows) {
      return !size_.rows_are_fixed || rows < size_.rows * 2;
    });
    return decider_.choose("block_rows", std::clamp(room, kFewestRows, kMostBlockRows), choices) /
           shape_.rows;
  }

  void run_in_blocks() {
    const int64_t most_tiles = decide_tiles_in_block();
    prefetches_ = decider_.flag("prefetch_weights", true);
    operands_.prepare(tile_, most_tiles * shape_.rows);
    const Expr tiles = tile_.count_for(rows_);
    Expr blocks = ceil_div(tiles, most_tiles);
    // A constant rate of prefetching takes no registers, but suits only one number of rows.
    const Expr usual = ceil_div(tiles, max(blocks, 1));
    const bool is_steady =
        usual.is_constant() || (prefetches_ && decider_.flag("steady_prefetch", false));
    // Blocks shrink until each thread has a task.
    if (!builder_.part && axes_.batch.empty())
      blocks = max(blocks, min(ceil_div(loop::thread_count(), max(groups_, 1)), tiles));
    split_depth();
    if (slice_.defined())
      partial_ = b_.add_buffer("partial", type_, most_tiles * shape_.rows * tile_.columns(),
                               Space::Scratch);
    for_each_task({blocks, groups_}, [&](const Exprs& task) {
      const Expr most = b_.let("most", clamp(ceil_div(tiles, max(blocks, 1)), 1, most_tiles));
      const Expr count = b_.let("tiles", clamp(tiles - task[0] * most, 0, most));
      stage_once(task[0], task[1], task[0] * most, count);
      if (prefetches_)
        share_ = tile_.share_of(tile_.panel_width(), is_steady ? estimate_size(usual) : count);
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
    constexpr int64_t kMostSlices = 16;
    const auto extent = operands_.sliceable_extent();
    const int64_t elements = size_.depth * tile_.columns();
    if (!extent) return;
    const Integers choices = filter(iota(1, kMostSlices + 1), [&](int64_t count) {
      return *extent % count == 0 && (count == 1 || size_.depth / count >= kShortestSlice / 4);
    });
    int64_t slices = 1;
    const bool is_deep = size_.rows > shape_.rows && !fits(elements, 3);
    for (int64_t more = 2;
         is_deep && size_.depth / more >= kShortestSlice && !fits(elements / slices, 4); ++more) {
      if (*extent % more == 0) slices = more;
    }
    // A slice that stays in the first-level cache is sooner fetched too.
    const auto near = std::ranges::find_if(choices, [&](int64_t count) {
      return elements / count * size_.word_bytes <= builder_.target.processor.l1_bytes * 3 / 4;
    });
    if (has_cold_weights() && size_.rows > shape_.rows && near != choices.end()) slices = *near;
    slices =
        decider_.choose("slices", slices, choices, "they must divide the depth, and not be short");
    if (slices == 1) return;
    slice_ = axis("slice", slices);
    operands_.slice(slice_);
  }

  void emit_tile(const Expr& number, const Expr& group) {
    const Expr panel = group * shape_.panels;
    const Expr slice = slice_.defined() ? at_.at(slice_) : 0;
    const Expr is_last = slice_.defined() ? equal(slice + 1, slice_.extent()) : boolean(true);
    const Expr partial = slice_.defined() ? tile_in_block_ * shape_.rows * tile_.columns() : 0;
    first_column_ = panel * tile_.panel_width();
    const Expr from_registers = boolean(writes_from_registers_) & is_wide();

    const auto [first, height] = tile_.locate(number, split_, [&](const Expr& start, int count) {
      const std::vector<Substitution> rows = locate_rows(start, count);
      b_.when(is_last, [&] { prefetch_epilogue(rows); });
      b_.when(
          equal(slice, 0), [&] { tile_.clear(count); },
          [&] { tile_.restore(count, partial_, partial, tile_.columns()); });
      multiply(rows, panel, slice, is_last);
      b_.when(
          is_last,
          [&] {
            b_.when(
                from_registers,
                [&] {
                  tile_.for_each(count, [&](int row, const Expr& column, const Expr& total) {
                    builder_.write(nest_, point_of(rows[row], column, total));
                  });
                },
                [&] { tile_.save(count, edge_, 0, tile_.columns()); });
          },
          [&] { tile_.save(count, partial_, partial, tile_.columns()); });
    });
    if (operands_.rounds_rows()) {
      b_.loop("row", height, [&](const Expr& row) {
        operands_.redo_in_floats(locate_rows(first + row, 1)[0], panels_from(panel), edge_,
                                 row * tile_.columns());
      });
    }
    b_.when(is_last & !from_registers, [&] { write_from_memory(first, height); });
  }

  /// Division by a symbol is slow, so only the first row takes any.
  std::vector<Substitution> locate_rows(const Expr& first, int count) {
    const Exprs extents = extents_of(axes_.rows);
    Exprs coordinates = unflatten(first_row_ + first, extents);
    std::vector<Substitution> rows;
    for (int row = 0; row < count; ++row) {
      if (row > 0) advance(coordinates, extents);
      for (size_t i = 0; coordinates.size() > 1 && i < coordinates.size(); ++i)
        coordinates[i] = b_.let_below("row", coordinates[i], extents[i]);
      rows.push_back(with(at_, axes_.rows, coordinates));
      if (operands_.stages()) rows.back()[operands_.slot()] = first + row - first_staged_;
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

  /// Those of a tile, counted through the batch. Past the last panel, a row repeats it.
  Exprs panels_from(const Expr& first) {
    return map(iota(0, shape_.panels), [&](int64_t i) {
      return matrix_ * panels_ + (i == 0 ? first : b_.let("panel", min(first + i, panels_ - 1)));
    });
  }

  void multiply(const std::vector<Substitution>& rows, const Expr& panel, const Expr& slice,
                const Expr& is_last) {
    const Exprs panels = panels_from(panel);
    const Expr depth = operands_.steps_of_a_slice();
    operands_.for_each_run(rows, panels, slice * depth, [&](Steps steps, const Expr& done) {
      for (const Expr& start : steps.starts) {
        if (share_.defined()) {
          const Expr skipped = select(is_last, operands_.steps() * (shape_.panels - 1), 0);
          const Expr next = start + (depth - done + skipped) * tile_.panel_width();
          steps.upcoming.push_back(
              {steps.right, next + (tile_in_block_ * depth + done) * share_, share_});
        } else if (streams() && prefetches_) {
          steps.upcoming.push_back(
              {steps.right, start + depth * tile_.columns(), tile_.panel_width()});
        }
      }
      tile_.accumulate(steps);
    });
  }

  /// A block goes down the columns of its results, which the processor does not foresee. So a tile
  /// asks for the lines that its epilogue will touch, if they are too many to be in cache.
  void prefetch_epilogue(const std::vector<Substitution>& rows) {
    if (!prefetches_results_) return;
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
    return with(row, {axes_.column, nest_.reduced},
                {first_column_ + column, cast(nest_.reduced.type(), total)});
  }

  void write_from_memory(const Expr& first_row, const Expr& rows) {
    const auto write_columns = [&](const Expr& count) {
      b_.loop("row", rows, [&](const Expr& row) {
        const Substitution at = locate_rows(first_row + row, 1)[0];
        builder_.write_run(nest_, count, [&](const Expr& column) {
          return point_of(at, column, b_.load(edge_, row * tile_.columns() + column));
        });
      });
    };
    const Expr rest = floor_mod(columns_, tile_.columns());
    b_.when(
        is_wide() & boolean(!writes_from_registers_), [&] { write_columns(tile_.columns()); },
        [&] { write_columns(rest); });
  }

  /// Whether all the tile's columns exist.
  Expr is_wide() const {
    return floor_mod(columns_, tile_.columns()) == 0 ? boolean(true)
                                                     : first_column_ + tile_.columns() <= columns_;
  }

  void decide_epilogue() {
    // A long one is written once, as a loop, and not for each accumulator.
    constexpr int64_t kLongestUnrolled = 10;
    const int64_t operations = count_operations(map(nest_.writes, &Write::value));
    writes_from_registers_ = !streams() && !operands_.rounds_rows() && size_.element_bytes > 1 &&
                             operations <= 4 * kLongestUnrolled &&
                             decider_.flag("unroll_epilogue", operations <= kLongestUnrolled);
    if (!writes_from_registers_) builder_.decide_interleave(nest_);
    const int bytes = byte_size(nest_.writes[0].value.type());
    prefetches_results_ = decider_.flag(
        "prefetch_results", !builder_.part && !fits(size_.rows * size_.columns, 2, bytes));
  }

  ScheduleBuilder& builder_;
  loop::Builder& b_;
  Decider& decider_;
  const Nest& nest_;
  const Contraction& axes_;

  /// Of one matrix, or of the chain's part of it.
  Expr rows_;
  Expr columns_;
  Operands operands_;
  DType type_;
  ProductSize size_;
  TileShape shape_;
  Tile tile_;
  Expr panels_;
  /// Of the panels that a tile takes at once.
  Expr groups_;

  int edge_;
  bool writes_from_registers_ = false;
  bool prefetches_ = false;
  bool prefetches_results_ = false;

  /// If the depth is split: its outermost axis, and where totals wait between slices.
  Expr slice_;
  int partial_ = -1;
  // Of the tile being written.
  Substitution at_;
  Tile::Split split_;
  Expr first_row_ = 0;
  Expr first_column_;
  Expr matrix_;
  Expr first_staged_;
  Expr tile_in_block_;
  Expr share_;
};

}  // namespace

void schedule_contraction(ScheduleBuilder& builder, const Nest& nest,
                          const Contraction& contraction) {
  ContractionTemplate(builder, nest, contraction).run();
}

}  // namespace tenon::cpu
