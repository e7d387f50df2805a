#pragma once

#include "schedule/cpu/templates.h"
#include "schedule/cpu/tiling.h"

namespace tenon::cpu {

/// Memory that is needed soon. Each step asks for `share` more of its elements.
struct Upcoming {
  int buffer;
  Expr start;
  Expr share;
};

/// One use of a word of the right factor, with the next of the left one.
struct Turn {
  int number;
  Expr left;
  Expr right;
  Expr sum;
  Expr lane;
  /// The zero point of its column, or 0.
  Expr zero;
};

/// What a step does.
struct Arithmetic {
  /// Vectors of it hold the sums.
  DType sum = DType::Float32;
  int turns = 1;
  /// Gives the new sum.
  std::function<Expr(const Turn&)> multiply = [](const Turn& turn) {
    return mul_add(turn.left, turn.right, turn.sum);
  };
  /// If not 0, a row's elements hold the next row's too, and `multiply` adds to both in the two
  /// nibbles of a byte, which can take so many steps. The number of steps is a multiple of it.
  int paired_steps = 0;
};

/// Consecutive steps of a tile's reduction.
struct Steps {
  Expr count;
  /// A window onto the left factor for each row, and the distance between its elements.
  std::vector<int> rows;
  Expr stride;
  /// The packed right factor, and where these steps start in each panel.
  int right;
  Exprs starts;
  std::vector<Upcoming> upcoming = {};
  std::function<Expr(const Expr& column)> zero = [](const Expr&) {
    return real(DType::Float32, 0);
  };
  /// If set, these steps have sums of their own, and it gives each new total.
  std::function<Expr(int row, const Expr& column, const Expr& sum, const Expr& total)> settle = {};
  /// If defined, the steps before these in a sum that is so long that it goes by blocks.
  Expr done = {};
};

/// As loads, what a contraction's epilogue reads or writes anew for each row, a column after
/// another.
Exprs streamed_by_epilogue(const Nest& nest, const Contraction& contraction);

/// Sums of products in registers. Each step broadcasts one element of each row of the left factor
/// against a few vectors of the right.
class Tile {
 public:
  Tile(ScheduleBuilder& builder, DType type, const TileShape& shape, Arithmetic arithmetic = {});

  int panel_width() const { return shape_.vectors * width_; }
  /// The columns of all its panels.
  int columns() const { return shape_.panels * panel_width(); }
  Expr count_for(const Expr& rows) const { return ceil_div(rows, shape_.rows); }

  /// Rows that tiles share evenly: each has `least`, and the first `taller` have one more.
  struct Split {
    Expr least;
    Expr taller;
  };

  /// It divides, so call it outside the loops over tiles.
  Split split(const Expr& rows);
  static Expr first_row(const Expr& number, const Split& split) {
    return max(number * split.least + min(number, split.taller), 0);
  }
  /// Calls `body` with the first row of tile `number`, in a branch for each height that it may
  /// have, and then gives that row and the height.
  std::pair<Expr, Expr> locate(const Expr& number, const Split& split,
                               const std::function<void(const Expr& first, int height)>& body);

  /// A window onto a row of the left factor, or onto `padding` unless it lies `inside`.
  int row_at(int buffer, const Expr& start, const Expr& inside = boolean(true), int padding = -1);
  void clear(int height);
  void accumulate(const Steps& steps);
  /// Ends a sum of `count` steps that has gone by blocks.
  void add_blocks(int height, const Expr& count);
  /// Calls `body` in lanes, with each accumulator's value.
  void for_each(int height,
                const std::function<void(int row, const Expr& column, const Expr& total)>& body);
  /// These copy the accumulators to and from rows of memory.
  void save(int height, int buffer, const Expr& start, const Expr& row_stride);
  void restore(int height, int buffer, const Expr& start, const Expr& row_stride);

  /// What each step must prefetch for `size` elements to arrive within `steps`, up to a limit.
  Expr share_of(const Expr& size, const Expr& steps);

 private:
  Expr slot(int row, const Expr& column) const { return row * columns() + column; }
  void prefetch(const Upcoming& upcoming, const Expr& step, int64_t count);
  Exprs multiply(const Steps& steps, const std::vector<int>& rows, const Expr& step, int turn,
                 const Expr& lane, const Exprs& sums);
  void emit_step(const Steps& steps, const Expr& step, int sums);
  void emit_paired_steps(const Steps& steps, int sums);
  void emit_steps(const Steps& steps, int sums, const Expr& first, const Expr& count);
  void emit_blocks(const Steps& steps);

  loop::Builder& b_;
  DType type_;
  TileShape shape_;
  Arithmetic arithmetic_;
  int width_;
  int totals_;
  /// In memory, the sums of the blocks that are finished.
  int blocks_ = -1;
};

}  // namespace tenon::cpu
