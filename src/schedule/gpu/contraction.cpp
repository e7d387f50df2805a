// A group takes a block of rows and columns. At each step it copies a slice of both factors to
// shared memory, from which each thread adds to a tile in its registers. A thread's rows and
// columns lie a stride apart, so that neighbouring threads read and write neighbouring elements.

#include "schedule/gpu/templates.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

using Space = loop::Buffer::Space;

struct Block {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t thread_rows;
  int64_t thread_columns;

  int64_t across() const { return columns / thread_columns; }
  int64_t down() const { return rows / thread_rows; }
};

/// The least stride of its load along an axis, or a great one if it has none.
int64_t stride_of(const Expr& factor, const Expr& one) {
  const auto stride = stride_along(load_of(factor).operand(0), one);
  return !stride || stride == Expr(0) ? kLargestSize : typical(abs(*stride));
}

class ContractionTemplate {
 public:
  ContractionTemplate(Sketch& sketch, const Nest& nest, const Contraction& contraction)
      : sketch_(sketch), b_(sketch.b), nest_(nest), axes_(contraction), type_(nest.term.type()) {
    // The depth runs as the left factor lies.
    std::ranges::sort(nest_.reduce_axes, [&](const Expr& a, const Expr& b) {
      const int64_t first = stride_of(axes_.left, a);
      const int64_t second = stride_of(axes_.left, b);
      return first != second ? first > second : precedes(a, b);
    });
  }

  std::string run() {
    constexpr int64_t kFewestRows = 4;
    constexpr int64_t kShortestPart = 64;
    const bool is_few = rows_.bounds().high < kFewestRows;
    if (!is_few) block_ = decide_block();
    const int64_t groups =
        is_few ? ceil_div(typical(columns_), sketch_.target.gpu.group_threads) : groups_for(block_);
    if (const auto joining = split_reduction(sketch_, nest_, groups, kShortestPart))
      return schedule_elements(sketch_, *joining);
    pack_weights();
    if (is_few) return schedule_elements(sketch_, nest_);
    const Exprs blocks{ceil_div(rows_, block_.rows), ceil_div(columns_, block_.columns)};
    sketch_.groups(concat(extents_of(axes_.batch), blocks),
                   static_cast<int>(block_.down() * block_.across()),
                   [&](const Exprs& group) { emit_block(group); });
    return "contraction";
  }

 private:
  int64_t groups_for(const Block& block) const {
    return typical(product(extents_of(axes_.batch))) * ceil_div(typical(rows_), block.rows) *
           ceil_div(typical(columns_), block.columns);
  }

  /// The largest that is mostly used and gives enough groups, or else the smallest.
  Block decide_block() {
    const std::vector<Block> blocks{
        {128, 64, 16, 8, 8}, {64, 64, 16, 8, 4}, {32, 64, 16, 4, 4}, {64, 16, 16, 4, 4}};
    const auto narrow = filter(blocks, [&](const Block& one) {
      return one.columns < 2 * typical(columns_) && one.rows < 2 * typical(rows_) &&
             one.columns > 16;
    });
    const auto enough = std::ranges::find_if(narrow, [&](const Block& one) {
      return groups_for(one) >= sketch_.target.gpu.enough_groups;
    });
    Block block = enough != narrow.end() ? *enough : blocks[typical(columns_) > 32 ? 2 : 3];
    Decider& decider = sketch_.decider;
    const Gpu& gpu = sketch_.target.gpu;
    const auto choose = [&](std::string_view name, int64_t& value, const Integers& all,
                            std::string_view limit, const auto& is_legal) {
      const Integers legal = filter(all, is_legal);
      value = decider.choose(name, contains(legal, value) ? value : legal.back(), legal, limit);
    };
    const auto any = [](int64_t) { return true; };
    choose("block_rows", block.rows, {16, 32, 64, 128}, "", any);
    choose("block_columns", block.columns, {16, 32, 64, 128}, "", any);
    choose("block_depth", block.depth, {8, 16, 32}, "a slice must fit the shared memory",
           [&](int64_t depth) {
             return (block.rows + 1 + block.columns + 1) * depth * byte_size(type_) <=
                    gpu.shared_bytes;
           });
    constexpr std::string_view kLimit = "a group has only so many threads";
    choose("rows", block.thread_rows, {1, 2, 4, 8}, kLimit, [&](int64_t rows) {
      return block.rows / rows * (block.columns / 8) <= gpu.group_threads;
    });
    choose("columns", block.thread_columns, {1, 2, 4, 8}, kLimit, [&](int64_t columns) {
      return block.down() * (block.columns / columns) <= gpu.group_threads;
    });
    return block;
  }

  /// With the columns last, as the threads read them.
  void pack_weights() {
    const Expr view = view_of(axes_.right);
    const Exprs order = concat(concat(axes_.batch, nest_.reduce_axes), {axes_.column});
    const Formula packed{filter(order, [&](const Expr& one) { return depends_on(view, one); }),
                         view};
    if (!sketch_.is_constant(load_of(view).source()) || !packed.symbols().empty() ||
        stride_of(view, axes_.column) == 1)
      return;
    const Substitution replacement{
        {view, b_.load(sketch_.pack(packed), flatten(packed.axes, extents_of(packed.axes)))}};
    axes_.right = substitute(axes_.right, replacement);
    nest_.term = axes_.left * axes_.right;
  }

  /// One side of the block: its rows or its columns.
  struct Side {
    Expr factor;
    Exprs axes;
    Expr first;
    int64_t size;
    int buffer = -1;

    /// Odd, so that threads that write along the depth meet different banks.
    int64_t pitch() const { return size + 1; }
  };

  void copy_slice(const Side& side, const Expr& first_step) {
    const bool runs_along_depth =
        side.axes.empty() ||
        stride_of(side.factor, nest_.reduce_axes.back()) < stride_of(side.factor, side.axes.back());
    Exprs extents{block_.depth, side.size};
    if (runs_along_depth) std::swap(extents[0], extents[1]);
    sketch_.deal(extents, [&](Exprs point) {
      if (runs_along_depth) std::swap(point[0], point[1]);
      const Expr step = first_step + point[0];
      const Expr own = side.first + point[1];
      const Expr slot = point[0] * side.pitch() + point[1];
      b_.when((step < depth_) & (own < product(extents_of(side.axes))),
              [&] {
                const Substitution at =
                    with(at_, side.axes, locate(b_, own, extents_of(side.axes)));
                const Exprs steps = locate(b_, step, extents_of(nest_.reduce_axes));
                b_.store(side.buffer, slot,
                         substitute(side.factor, with(at, nest_.reduce_axes, steps)));
              },
              [&] { b_.store(side.buffer, slot, integer(type_, 0)); });
    });
  }

  void emit_block(const Exprs& group) {
    at_ = with({}, axes_.batch, group);
    Side left{axes_.left, axes_.rows, group[group.size() - 2] * block_.rows, block_.rows};
    Side right{axes_.right, {axes_.column}, group.back() * block_.columns, block_.columns};
    left.buffer = b_.add_buffer("left", type_, block_.depth * left.pitch(), Space::Shared);
    right.buffer = b_.add_buffer("right", type_, block_.depth * right.pitch(), Space::Shared);
    const Exprs tile{block_.thread_rows, block_.thread_columns};
    const int64_t count = block_.thread_rows * block_.thread_columns;
    const int totals = b_.add_buffer("totals", type_, count, Space::Stack);
    const Exprs place = locate(b_, sketch_.thread, {block_.down(), block_.across()});
    const auto row = [&](const Expr& i) { return place[0] + i * block_.down(); };
    const auto column = [&](const Expr& j) { return place[1] + j * block_.across(); };

    for (int64_t i = 0; i < count; ++i) b_.store(totals, i, integer(type_, 0));
    b_.loop("slice", ceil_div(depth_, block_.depth), [&](const Expr& slice) {
      for (const Side& side : {left, right}) copy_slice(side, slice * block_.depth);
      b_.loop("k", block_.depth, [&](const Expr& k) {
        const auto read = [&](const Side& side, int64_t size, const auto& position) {
          return map(iota(0, size), [&](int64_t i) {
            return b_.let("factor", b_.load(side.buffer, k * side.pitch() + position(i)));
          });
        };
        const Exprs lefts = read(left, block_.thread_rows, row);
        const Exprs rights = read(right, block_.thread_columns, column);
        for (int64_t i = 0; i < count; ++i) {
          const Expr term = lefts[i / block_.thread_columns] * rights[i % block_.thread_columns];
          b_.store(totals, i, accumulate(Reducer::Sum, b_.load(totals, i), term));
        }
      });
    });
    // The epilogue is a loop, which must not keep the totals out of registers.
    const int results = b_.add_buffer("results", type_, count, Space::Stack);
    for (int64_t i = 0; i < count; ++i) b_.store(results, i, b_.load(totals, i));
    b_.loop("i", block_.thread_rows, [&](const Expr& i) {
      b_.when(left.first + row(i) < rows_, [&] {
        const Substitution at =
            with(at_, axes_.rows, locate(b_, left.first + row(i), extents_of(axes_.rows)));
        b_.loop("j", block_.thread_columns, [&](const Expr& j) {
          b_.when(right.first + column(j) < columns_, [&] {
            const Expr own = b_.let_below("column", right.first + column(j), columns_);
            sketch_.write(nest_, with(at, {axes_.column, nest_.reduced},
                                      {own, b_.load(results, flatten({i, j}, tile))}));
          });
        });
      });
    });
  }

  Sketch& sketch_;
  loop::Builder& b_;
  Nest nest_;
  Contraction axes_;
  DType type_;
  Expr rows_ = product(extents_of(axes_.rows));
  Expr columns_ = axes_.column.extent();
  Expr depth_ = product(extents_of(nest_.reduce_axes));
  Block block_ = {};
  /// Of the group's matrix.
  Substitution at_;
};

}  // namespace

std::string schedule_contraction(Sketch& sketch, const Nest& nest, const Contraction& contraction) {
  return ContractionTemplate(sketch, nest, contraction).run();
}

}  // namespace tenon::gpu
