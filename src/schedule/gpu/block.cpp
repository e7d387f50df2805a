#include "schedule/gpu/block.h"

#include "expr/instruction.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

using Space = loop::Buffer::Space;

constexpr int kWarp = 32;
/// A tensor core's lanes come in fours, each of which has a row of one factor and a column of the
/// other.
constexpr int kQuad = 4;

}  // namespace

bool is_half(const Operand& operand) { return operand.view.type() == DType::Float16; }

int64_t stride_of(const Operand& operand, const Expr& one) {
  const auto stride = stride_along(operand.load().operand(0), one);
  return !stride || stride == Expr(0) ? kLargestSize : estimate_size(abs(*stride));
}

BlockTile::BlockTile(ScheduleBuilder& builder, Nest nest, Contraction axes, const BlockShape& shape)
    : builder_(builder),
      b_(builder.b),
      nest_(std::move(nest)),
      axes_(std::move(axes)),
      shape_(shape),
      type_(nest_.term.type()),
      depth_(product(extents_of(nest_.reduce_axes))),
      left_{axes_.lhs, axes_.rows, shape.rows},
      right_{axes_.rhs, {axes_.column}, shape.columns},
      totals_(
          b_.add_buffer("totals", type_, shape.thread_rows * shape.thread_columns, Space::Stack)) {
  for (Side* side : {&left_, &right_}) {
    side->buffer = b_.add_buffer("slice", shape.on_tensor_cores ? DType::UInt32 : type_,
                                 slot(*side, side->size - 1, words() - 1) + 1, Space::Shared);
  }
}

/// Padded, so that a warp's threads meet different banks.
Expr BlockTile::slot(const Side& side, const Expr& place, const Expr& word) const {
  return shape_.on_tensor_cores ? place * (words() + kQuad) + word : word * (side.size + 1) + place;
}

/// Neighbouring threads have neighbouring columns, so that they read and write side by side.
Expr BlockTile::row(const Expr& i) const {
  const Expr& own = builder_.thread;
  if (!shape_.on_tensor_cores) return floor_div(own, shape_.across()) + i * shape_.down();
  return floor_div(own, 2 * kWarp) * (shape_.rows / 2) + floor_div(floor_mod(own, kWarp), kQuad) +
         i * 8;
}

Expr BlockTile::column(const Expr& i) const {
  const Expr& own = builder_.thread;
  if (!shape_.on_tensor_cores) return floor_mod(own, shape_.across()) + i * shape_.across();
  return floor_mod(floor_div(own, kWarp), 2) * (shape_.columns / 2) + floor_mod(own, kQuad) * 2 +
         floor_div(i, 2) * 8 + floor_mod(i, 2);
}

void BlockTile::emit(const Substitution& matrix, const Expr& first_row, const Expr& end_row,
                     const Expr& first_column) {
  matrix_ = matrix;
  left_.first = first_row;
  left_.end = end_row;
  right_.first = first_column;
  right_.end = axes_.column.extent();
  for (int64_t i = 0; i < shape_.thread_rows * shape_.thread_columns; ++i)
    b_.store(totals_, i, integer(type_, 0));
  b_.loop("slice", ceil_div(depth_, shape_.depth), [&](const Expr& slice) {
    for (const Side& side : {left_, right_}) copy_slice(side, slice * shape_.depth);
    shape_.on_tensor_cores ? multiply_slice_on_tensor_cores() : multiply_slice();
  });
  write_results();
}

void BlockTile::copy_slice(const Side& side, const Expr& first_step) {
  const bool runs_along_depth =
      side.axes.empty() ||
      stride_of(side.factor, nest_.reduce_axes.back()) < stride_of(side.factor, side.axes.back());
  const Expr element =
      shape_.on_tensor_cores
          ? cast(DType::UInt32, bitcast(DType::UInt16, cast(DType::Float16, side.factor.value())))
          : side.factor.value();
  const int held = b_.add_buffer("held", element.type(), steps_in_a_word(), Space::Stack);
  Exprs extents{words(), side.size};
  if (runs_along_depth) std::swap(extents[0], extents[1]);
  builder_.distribute(extents, [&](Exprs point) {
    if (runs_along_depth) std::swap(point[0], point[1]);
    const Expr own = side.first + point[1];
    for (int64_t i = 0; i < steps_in_a_word(); ++i) {
      const Expr step = first_step + point[0] * steps_in_a_word() + i;
      b_.store(held, i, integer(element.type(), 0));
      b_.when((step < depth_) & (own < side.end), [&] {
        const Substitution at = with(matrix_, side.axes, locate(b_, own, extents_of(side.axes)));
        const Exprs steps = locate(b_, step, extents_of(nest_.reduce_axes));
        b_.store(held, i, substitute(element, with(at, nest_.reduce_axes, steps)));
      });
    }
    Expr word = b_.load(held, 0);
    if (shape_.on_tensor_cores) word = word | binary(Kind::ShiftLeft, b_.load(held, 1), 16);
    b_.store(side.buffer, slot(side, point[1], point[0]), word);
  });
}

void BlockTile::multiply_slice() {
  b_.loop("k", shape_.depth, [&](const Expr& k) {
    const auto read = [&](const Side& side, const Expr& place) {
      return b_.let("factor", b_.load(side.buffer, slot(side, place, k)));
    };
    const Exprs rights =
        map(iota(0, shape_.thread_columns), [&](int64_t j) { return read(right_, column(j)); });
    for (int64_t i = 0; i < shape_.thread_rows; ++i) {
      const Expr left = read(left_, row(i));
      for (int64_t j = 0; j < shape_.thread_columns; ++j) {
        const int64_t own = (i * shape_.thread_columns) + j;
        b_.store(totals_, own, accumulate(Reducer::Sum, b_.load(totals_, own), left * rights[j]));
      }
    }
  });
}

/// `loop::Multiply` says which lane holds what.
void BlockTile::multiply_slice_on_tensor_cores() {
  constexpr int kWordsOfAStep = 2 * kQuad;
  const Expr lane = floor_mod(builder_.thread, kQuad);
  const Expr first_column =
      column(0) - lane * 2 + floor_div(floor_mod(builder_.thread, kWarp), kQuad);
  b_.loop("k", words() / kWordsOfAStep, [&](const Expr& k) {
    const auto read = [&](const Side& side, const Expr& place, int half) {
      return b_.let(
          "word", b_.load(side.buffer, slot(side, place, k * kWordsOfAStep + half * kQuad + lane)));
    };
    const auto rights = map(iota(0, shape_.thread_columns / 2), [&](int64_t j) {
      return Exprs{read(right_, first_column + j * 8, 0), read(right_, first_column + j * 8, 1)};
    });
    for (int64_t i = 0; i < shape_.thread_rows; i += 2) {
      const Exprs lefts{read(left_, row(i), 0), read(left_, row(i + 1), 0), read(left_, row(i), 1),
                        read(left_, row(i + 1), 1)};
      for (int64_t j = 0; j < std::ssize(rights); ++j) {
        const int64_t upper = (i * shape_.thread_columns) + (2 * j);
        const int64_t lower = upper + shape_.thread_columns;
        b_.multiply({totals_, {upper, upper + 1, lower, lower + 1}, concat(lefts, rights[j])});
      }
    }
  });
}

void BlockTile::write_results() {
  // The epilogue is a loop, which must not keep the totals out of registers.
  const int64_t count = shape_.thread_rows * shape_.thread_columns;
  const int results = b_.add_buffer("results", type_, count, Space::Stack);
  for (int64_t i = 0; i < count; ++i) b_.store(results, i, b_.load(totals_, i));
  b_.loop("i", shape_.thread_rows, [&](const Expr& i) {
    b_.when(left_.first + row(i) < left_.end, [&] {
      const Substitution at =
          with(matrix_, axes_.rows, locate(b_, left_.first + row(i), extents_of(axes_.rows)));
      b_.loop("j", shape_.thread_columns, [&](const Expr& j) {
        b_.when(right_.first + column(j) < right_.end, [&] {
          const Expr own = b_.let_below("column", right_.first + column(j), right_.end);
          const Expr total = b_.load(results, i * shape_.thread_columns + j);
          builder_.write(nest_, with(at, {axes_.column, nest_.reduced}, {own, total}));
        });
      });
    });
  });
}

}  // namespace tenon::gpu
