// A tile of results stays in registers for the whole reduction. Each step broadcasts one element
// of each row of the left factor, read in place, against a few vectors of the right factor, which
// is packed in the order that it is read.

#include "schedule/cpu/templates.h"
#include "schedule/cpu/tiling.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;

constexpr int kCacheLine = 64;

/// The left factor as rows: along the last of `depth`, it is linear and its padding does not
/// change.
struct LeftRows {
  int buffer;
  Expr position;
  Expr inside;
  Exprs depth;
  Expr stride;
};

std::optional<LeftRows> rows_in_place(const Expr& left, const Exprs& reduce_axes) {
  const Expr access = viewed_load(left);
  const bool is_padded = left.is(Kind::Guarded);
  if (is_padded && left.operand(2) != real(left.type(), 0)) return std::nullopt;
  const Expr& position = access.operand(0);
  std::optional<LeftRows> best;
  for (const Expr& inner : reduce_axes) {
    const auto stride = stride_along(position, inner);
    const auto is_axis = [](const Expr& one) { return one.extent().defined(); };
    if (!stride || std::ranges::any_of(variables_in({*stride}), is_axis)) continue;
    if (is_padded &&
        (stride != Expr(1) || !inner.extent().is_constant() || depends_on(left.operand(0), inner)))
      continue;
    if (best && typical(abs(best->stride)) <= typical(abs(*stride))) continue;
    const Exprs outer = filter(reduce_axes, [&](const Expr& one) { return one != inner; });
    best = {access.source(), position - *stride * inner,
            is_padded ? left.operand(0) : boolean(true), concat(outer, {inner}), *stride};
  }
  return best;
}

class ContractionTemplate {
 public:
  ContractionTemplate(Sketch& sketch, const Contraction& contraction)
      : sketch_(sketch),
        b_(sketch.b),
        nest_(sketch.kernel.nests[0]),
        axes_(contraction),
        type_(nest_.term.type()),
        width_(sketch.width_for(type_)),
        line_(kCacheLine / byte_size(type_)),
        rows_(product(extents_of(axes_.rows))),
        columns_(axes_.column.extent()),
        depth_(product(extents_of(nest_.reduce_axes))),
        tiling_(choose_tiling({typical(rows_), typical(columns_), typical(depth_), byte_size(type_),
                               rows_.is_constant()},
                              sketch.target)),
        panel_width_(tiling_.tile_vectors * width_),
        panels_(ceil_div(columns_, panel_width_)),
        left_(prepare_left()),
        right_(pack_right()) {
    const int tile_size = tiling_.tile_rows * panel_width_;
    totals_ = b_.add_buffer("totals", type_, tile_size, Space::Stack);
    edge_ = b_.add_buffer("edge", type_, tile_size, Space::Stack);
    if (!left_.inside.is_true())
      zeros_ = b_.add_buffer("zeros", type_, left_.depth.back().extent(), Space::Zeros);
  }

  void run() {
    const Expr tiles = ceil_div(rows_, tiling_.tile_rows);
    const Exprs task =
        b_.tasks(concat(extents_of(axes_.batch), {ceil_div(tiles, tiling_.block_tiles),
                                                  tiling_.takes_all_panels ? 1 : panels_}));
    const Exprs batch = take(task, axes_.batch.size());
    at_ = with({}, axes_.batch, batch);
    const Expr first_tile = task[batch.size()] * tiling_.block_tiles;
    const Expr block = tiling_.block_tiles == 1
                           ? 1
                           : b_.let("tiles", max(min(tiles - first_tile, tiling_.block_tiles), 1));
    // Each tile of a block prefetches its share of the next panel, spread over its steps.
    share_ = b_.let("share", min(ceil_div(panel_width_, block), line_));

    b_.loop("panel", tiling_.takes_all_panels ? panels_ : 1, [&](const Expr& step) {
      panel_ = task.back() + step;
      panel_start_ =
          (flatten(batch, extents_of(axes_.batch)) * panels_ + panel_) * depth_ * panel_width_;
      b_.loop("tile", block, [&](const Expr& tile) {
        tile_in_block_ = tile;
        emit_tile(b_.let_below("tile", first_tile + tile, tiles));
      });
    });
  }

 private:
  LeftRows prepare_left() {
    if (auto in_place = rows_in_place(axes_.left, nest_.reduce_axes)) return std::move(*in_place);
    const Exprs used =
        filter(nest_.axes, [&](const Expr& one) { return depends_on(axes_.left, one); });
    const Exprs axes = concat(used, nest_.reduce_axes);
    return {sketch_.pack({axes, axes_.left}), flatten(axes, extents_of(axes)) - axes.back(),
            boolean(true), nest_.reduce_axes, 1};
  }

  int pack_right() {
    const Expr panel = axis("panel", panels_);
    const Expr within = axis("within", panel_width_);
    const Expr column = panel * panel_width_ + within;
    const Expr element = substitute(axes_.right, {{axes_.column, column}});
    return sketch_.pack({concat(concat(axes_.batch, {panel}), concat(left_.depth, {within})),
                         guarded(column < columns_, element, real(type_, 0))});
  }

  void emit_tile(const Expr& tile) {
    const int height = tiling_.tile_rows;
    const Expr whole_tiles = floor_div(rows_, height);
    const Expr rest = floor_mod(rows_, height);
    const Expr is_tall = tile < whole_tiles;
    const Expr is_wide = panel_ < floor_div(columns_, panel_width_);
    b_.when(
        is_tall,
        [&] {
          const auto rows = locate_rows(b_.let_below("tile", tile, whole_tiles) * height, height);
          multiply(rows, true);
          b_.when(is_wide, [&] { write_from_registers(rows); }, [&] { save_edge(height); });
        },
        [&] {
          for (int count = 1; count < height; ++count) {
            b_.when(equal(rest, count), [&] {
              multiply(locate_rows(whole_tiles * height, count), rest.is_constant());
              save_edge(count);
            });
          }
        });
    b_.when(!(is_tall & is_wide),
            [&] { write_edge(tile * height, select(is_tall, height, rest)); });
  }

  Substitution locate_row(const Expr& row) {
    Exprs coordinates = unflatten(row, extents_of(axes_.rows));
    for (size_t i = 0; coordinates.size() > 1 && i < coordinates.size(); ++i) {
      coordinates[i] = b_.let_below("row", coordinates[i], axes_.rows[i].extent());
    }
    return with(at_, axes_.rows, coordinates);
  }

  std::vector<Substitution> locate_rows(const Expr& first, int count) {
    return map(iota(0, count), [&](int64_t row) { return locate_row(first + row); });
  }

  Expr slot(int64_t row, int vector, const Expr& lane) const {
    return row * panel_width_ + vector * width_ + lane;
  }

  /// Calls `body` in lanes for each accumulator of the first `rows` rows.
  void for_each_total(int64_t rows,
                      const std::function<void(int64_t row, int vector, const Expr& lane)>& body) {
    b_.lanes(width_, width_, [&](const Expr& lane) {
      for (int64_t row = 0; row < rows; ++row) {
        for (int vector = 0; vector < tiling_.tile_vectors; ++vector) body(row, vector, lane);
      }
    });
  }

  void multiply(const std::vector<Substitution>& rows, bool unroll) {
    constexpr int64_t kUnrolledSteps = 4;
    constexpr int64_t kMostStepsWrittenOut = 7;
    for_each_total(std::ssize(rows), [&](int64_t row, int vector, const Expr& lane) {
      b_.store(totals_, slot(row, vector, lane), real(type_, 0));
    });
    const Exprs outer = take(left_.depth, left_.depth.size() - 1);
    const Expr length = left_.depth.back().extent();
    int64_t group = unroll ? kUnrolledSteps : 1;
    if (unroll && length.is_constant() && length.bounds().low <= kMostStepsWrittenOut)
      group = length.bounds().low;

    b_.loops(outer, [&](const Exprs& point) {
      const auto windows = map(rows, [&](const Substitution& row) {
        const Substitution at = with(row, outer, point);
        return b_.point(left_.buffer, substitute(left_.position, at), substitute(left_.inside, at),
                        zeros_);
      });
      const Expr first_step = flatten(point, extents_of(outer)) * length;
      const Expr groups = floor_div(length, group);
      b_.loop("k", groups, [&](const Expr& k) {
        if (group > 1) prefetch(first_step + k * group, group);
        for (int64_t step = 0; step < group; ++step)
          emit_step(windows, first_step, k * group + step);
      });
      b_.loop("k", floor_mod(length, group),
              [&](const Expr& k) { emit_step(windows, first_step, groups * group + k); });
    });
  }

  /// For `count` steps. Asking for one line at every step costs a third of the speed on Zen 3, so
  /// there is one request for each line, or for each group of steps.
  void prefetch(const Expr& step, int64_t count) {
    constexpr int kLinesAhead = 16;
    for (int64_t at = 0; tiling_.streams_panels && at < count * panel_width_; at += line_) {
      b_.prefetch(right_, panel_start_ + step * panel_width_ + at + kLinesAhead * line_, 1);
    }
    if (tiling_.takes_all_panels) return;
    const Expr next =
        panel_start_ + depth_ * panel_width_ + (tile_in_block_ * depth_ + step) * share_;
    const auto request_from = [&](const auto& self, int64_t at) -> void {
      b_.prefetch(right_, next + at, 2);
      b_.when(at + line_ < share_ * count, [&] { self(self, at + line_); });
    };
    request_from(request_from, 0);
  }

  void emit_step(const std::vector<int>& windows, const Expr& first_step, const Expr& k) {
    const Expr step = first_step + k;
    for_each_total(std::ssize(windows), [&](int64_t row, int vector, const Expr& lane) {
      const Expr left = b_.load(windows[row], k * left_.stride);
      const Expr right =
          b_.load(right_, panel_start_ + step * panel_width_ + slot(0, vector, lane));
      const Expr place = slot(row, vector, lane);
      b_.store(totals_, place, mul_add(left, right, b_.load(totals_, place)));
    });
  }

  void write(const Substitution& row, const Expr& within, const Expr& total) {
    sketch_.write(
        nest_, with(row, {axes_.column, nest_.reduced}, {panel_ * panel_width_ + within, total}));
  }

  void write_from_registers(const std::vector<Substitution>& rows) {
    for_each_total(std::ssize(rows), [&](int64_t row, int vector, const Expr& lane) {
      write(rows[row], slot(0, vector, lane), b_.load(totals_, slot(row, vector, lane)));
    });
  }

  // A partial tile goes through memory, so that one loop serves all its sizes.

  void save_edge(int rows) {
    for_each_total(rows, [&](int64_t row, int vector, const Expr& lane) {
      b_.store(edge_, slot(row, vector, lane), b_.load(totals_, slot(row, vector, lane)));
    });
  }

  void write_edge(const Expr& first_row, const Expr& rows) {
    const Expr is_even = equal(floor_mod(columns_, panel_width_), 0);
    const Expr columns = is_even.is_true()
                             ? panel_width_
                             : max(min(columns_ - panel_ * panel_width_, panel_width_), 0);
    b_.loop("row", rows, [&](const Expr& row) {
      const Substitution at = locate_row(first_row + row);
      b_.vector_loop(columns, width_, 1, [&](const Expr& start, int, const Expr& lane) {
        write(at, start + lane, b_.load(edge_, row * panel_width_ + start + lane));
      });
    });
  }

  Sketch& sketch_;
  loop::Builder& b_;
  const Nest& nest_;
  const Contraction& axes_;
  DType type_;
  int width_;
  /// Elements in a cache line.
  int line_;
  Expr rows_;
  Expr columns_;
  Expr depth_;
  Tiling tiling_;
  int panel_width_;
  Expr panels_;
  LeftRows left_;
  int right_;
  int totals_ = -1;
  int edge_ = -1;
  int zeros_ = -1;
  // Of the tile being written.
  Substitution at_;
  Expr panel_;
  Expr panel_start_;
  Expr tile_in_block_;
  Expr share_;
};

}  // namespace

void schedule_contraction(Sketch& sketch, const Contraction& contraction) {
  ContractionTemplate(sketch, contraction).run();
}

}  // namespace tenon::cpu
