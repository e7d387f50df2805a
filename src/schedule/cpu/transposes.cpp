// The template for a map that transposes: it reads along one axis, the line, and writes along
// another, the column. A block passes through a tile in the L1 cache, so that both sides use whole
// cache lines, and each square of it is transposed in registers.
//
//   parallel for each point of the other axes, and block of lines and columns
//     for each square of the block, as wide as a vector
//       compute a vector along the line for each of its columns
//       tile[lines, columns] = the transposed vectors
//     for each line, and vector of columns             # both loops prefetch the next block
//       store the map's value, with the tile in place of what it holds

#include <cstdlib>
#include <unordered_set>

#include "schedule/cpu/templates.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

/// Whether a vector along `column` would gather `access` from scattered places.
bool is_scattered(const Expr& access, const Expr& column, int lanes) {
  constexpr int64_t kLargestNearStride = 4;
  const auto distances = distances_along(access.operand(0), column, lanes);
  return !distances || std::ranges::any_of(*distances, [&](int64_t distance) {
    return std::abs(distance) > kLargestNearStride * lanes;
  });
}

class Transposition {
 public:
  Transposition(ScheduleBuilder& builder, const Nest& nest, Expr line)
      : builder_(builder), nest_(nest), line_(std::move(line)) {
    for (const Write& write : nest.writes) find_parts(write.value);
  }

  bool has_parts() const { return !parts_.empty() && std::ssize(parts_) <= kMostParts; }

  void run() {
    const Exprs outer =
        filter(nest_.axes, [&](const Expr& one) { return one != line_ && one != column_; });
    const auto side = [&](std::string_view name, int64_t preferred) {
      return builder_.decider.choose(name, preferred, {16, 32, 64, 128});
    };
    builder_.decide_interleave(nest_);
    block_lines_ = side("block_lines", 128);
    block_columns_ = side("block_columns", 32);
    const Exprs blocks{ceil_div(line_.extent(), block_lines_),
                       ceil_div(column_.extent(), block_columns_)};
    builder_.tasks(concat(extents_of(outer), blocks), [&](const Exprs& task) {
      const Substitution at = with({}, outer, take(task, outer.size()));
      const Expr is_wide = (line_.extent() >= lanes_) & (column_.extent() >= lanes_);
      const Range lines = cut(line_, task[outer.size()], block_lines_);
      const Range columns = cut(column_, task[outer.size() + 1], block_columns_);
      b_.when(
          is_wide, [&] { emit_block(at, lines, columns); },
          [&] { write_block(nest_, at, lines, columns); });
    });
  }

 private:
  static constexpr int64_t kMostParts = 4;

  struct Range {
    Expr first;
    Expr count;
  };

  /// Collects the largest subexpressions that are better computed along the line.
  void find_parts(const Expr& expr) {
    if (!expr.has_loads() || !depends_on(expr, column_) || !seen_.insert(expr).second) return;
    const Exprs loads = filter(loads_in(expr), [&](const Expr& access) {
      return depends_on(access, column_) && depends_on(access, line_);
    });
    if (loads.empty()) return;
    const auto is_transposed = [&](const Expr& access) {
      return stride_along(access.operand(0), line_) == Expr(1) &&
             is_scattered(access, column_, lanes_);
    };
    if (expr.type() != DType::Index && std::ranges::all_of(loads, is_transposed)) {
      parts_.push_back(expr);
    } else if (!expr.is(Kind::Guarded)) {
      for (const Expr& operand : expr.operands()) find_parts(operand);
    }
  }

  /// A last block that is shorter than a vector overlaps the one before.
  Range cut(const Expr& one, const Expr& block, int64_t length) {
    const Expr& extent = one.extent();
    if (floor_mod(extent, length) == 0) return {block * length, length};
    if ((extent <= length).is_true()) return {0, extent};
    const Expr first = b_.let("first", min(block * length, max(extent - lanes_, 0)));
    return {first, b_.let("count", clamp(extent - first, 0, length))};
  }

  void emit_block(const Substitution& at, const Range& lines, const Range& columns) {
    Substitution from_tiles;
    for (const Expr& part : parts_) {
      const int tile = b_.add_buffer("tile", part.type(), block_lines_ * block_columns_,
                                     loop::Buffer::Space::Scratch);
      for_each_vector(columns, [&](const Expr& column) {
        for_each_vector(lines, [&](const Expr& line) {
          prefetch_square(part, at, lines.first + line, columns.first + column + block_columns_);
          emit_square(part, at, lines.first + line, columns.first + column, tile,
                      line * block_columns_ + column);
        });
      });
      from_tiles[part] =
          b_.load(tile, (line_ - lines.first) * block_columns_ + column_ - columns.first);
    }
    Nest rest = nest_;
    for (Write& write : rest.writes) write.value = substitute(write.value, from_tiles);
    write_block(rest, at, lines, columns);
  }

  /// Calls `body` with the start of each vector within `range`. The last may overlap another.
  void for_each_vector(const Range& range, const loop::Builder::CountedBody& body) {
    b_.loop("square", ceil_div(range.count, lanes_), [&](const Expr& square) {
      body(b_.let("start", min(square * lanes_, range.count - lanes_)));
    });
  }

  void emit_square(const Expr& part, const Substitution& at, const Expr& line, const Expr& column,
                   int tile, const Expr& corner) {
    b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
      const Exprs rows = b_.transpose_lanes(map(iota(0, lanes_), [&](int64_t i) {
        return substitute(part, with(at, {line_, column_}, {line + lane, column + i}));
      }));
      for (int i = 0; i < lanes_; ++i) b_.store(tile, corner + i * block_columns_ + lane, rows[i]);
    });
  }

  /// A block's runs are too short for the hardware to foresee, so each prefetches the next block's.
  void prefetch_square(const Expr& part, const Substitution& at, const Expr& line,
                       const Expr& column) {
    for (const Expr& access : loads_in(part)) {
      const Expr& position = access.operand(0);
      if (position.has_loads() || stride_along(position, line_) != Expr(1) ||
          !depends_on(position, column_))
        continue;
      for (int i = 0; i < lanes_; ++i)
        b_.prefetch(access.source(),
                    substitute(position, with(at, {line_, column_}, {line, column + i})), 2);
    }
  }

  void prefetch_line(const Substitution& at, const Expr& line, const Expr& column) {
    for (const Write& write : nest_.writes) {
      for (int64_t i = 0; i < block_columns_; i += kCacheLine / byte_size(write.value.type())) {
        b_.prefetch(write.buffer,
                    substitute(write.position, with(at, {line_, column_}, {line, column + i})), 2);
      }
    }
  }

  void write_block(const Nest& nest, const Substitution& at, const Range& lines,
                   const Range& columns) {
    b_.loop("line", lines.count, [&](const Expr& line) {
      prefetch_line(at, lines.first + line, columns.first + block_columns_);
      builder_.write_contiguous(nest, columns.count, [&](const Expr& column) {
        return with(at, {line_, column_}, {lines.first + line, columns.first + column});
      });
    });
  }

  ScheduleBuilder& builder_;
  loop::Builder& b_ = builder_.b;
  const Nest& nest_;
  Expr line_;
  Expr column_ = nest_.axes.back();
  int lanes_ = builder_.width_for(DType::Float32);
  int64_t block_lines_ = 0;
  int64_t block_columns_ = 0;
  Exprs parts_;
  std::unordered_set<Expr> seen_;
};

}  // namespace

bool try_transposing(ScheduleBuilder& builder, const Nest& nest) {
  const int lanes = builder.width_for(DType::Float32);
  const auto fills_a_vector = [&](const Expr& one) { return one.extent().bounds().high >= lanes; };
  if (builder.part || lanes == 1 || nest.is_reduction() || nest.axes.size() < 2 ||
      !fills_a_vector(nest.axes.back()))
    return false;
  for (const Expr& line : filter(take(nest.axes, nest.axes.size() - 1), fills_a_vector)) {
    Transposition transposition(builder, nest, line);
    if (!transposition.has_parts()) continue;
    transposition.run();
    return true;
  }
  return false;
}

}  // namespace tenon::cpu
