#include "schedule/gpu/block_tile.h"

#include "support/ranges.h"

namespace tenon::gpu {
namespace {

using Space = loop::Buffer::Space;

constexpr int kWarp = 32;
/// A block has this many warps along M, and as many along N.
constexpr int kWarpsOfASide = 2;
// The fragments of `loop::Mma`: 8 rows by 4 words, of which a thread holds one word and two totals.
constexpr int kFragmentRows = 8;
constexpr int kFragmentWords = 4;
constexpr int kTotalsOfAFragment = 2;

}  // namespace

BlockShape BlockShape::for_mma(const MatrixInstruction& mma, int64_t m, int64_t n) {
  const auto fragments = [](int64_t size) { return size / kWarpsOfASide / kFragmentRows; };
  return {m, n, 2 * mma.k, fragments(m), fragments(n) * kTotalsOfAFragment, &mma};
}

int64_t stride_of(const Operand& operand, const Expr& one) {
  const auto stride = stride_along(operand.load().operand(0), one);
  return !stride || stride == Expr(0) ? kLargestSize : estimate_size(abs(*stride));
}

BlockTile::BlockTile(ScheduleBuilder& builder, Nest nest, Contraction contraction,
                     const BlockShape& shape)
    : builder_(builder),
      nest_(std::move(nest)),
      contraction_(std::move(contraction)),
      shape_(shape) {
  for (Side* side : {&lhs_, &rhs_}) {
    side->buffer = b_.add_buffer("k_block", shape.mma != nullptr ? DType::UInt32 : type_,
                                 slot(*side, side->size - 1, words() - 1) + 1, Space::Shared);
  }
}

int64_t BlockTile::k_pack() const {
  return shape_.mma != nullptr ? byte_size(DType::UInt32) / byte_size(shape_.mma->lhs) : 1;
}

/// The position in shared memory of a word of row or column `place`. The layout is padded, so that
/// a warp's threads use different banks.
Expr BlockTile::slot(const Side& side, const Expr& place, const Expr& word) const {
  return shape_.mma != nullptr ? place * (words() + kFragmentWords) + word
                               : word * (side.size + 1) + place;
}

/// Neighbouring threads have neighbouring columns, so that their accesses coalesce.
Expr BlockTile::row(const Expr& i) const {
  const Expr& own = builder_.thread;
  if (shape_.mma == nullptr)
    return floor_div(own, shape_.threads_along_n()) + i * shape_.threads_along_m();
  return floor_div(own, kWarpsOfASide * kWarp) * (shape_.m / kWarpsOfASide) +
         floor_div(floor_mod(own, kWarp), kFragmentWords) + i * kFragmentRows;
}

Expr BlockTile::column(const Expr& i) const {
  const Expr& own = builder_.thread;
  if (shape_.mma == nullptr)
    return floor_mod(own, shape_.threads_along_n()) + i * shape_.threads_along_n();
  return floor_mod(floor_div(own, kWarp), kWarpsOfASide) * (shape_.n / kWarpsOfASide) +
         floor_mod(own, kFragmentWords) * kTotalsOfAFragment +
         floor_div(i, kTotalsOfAFragment) * kFragmentRows + floor_mod(i, kTotalsOfAFragment);
}

void BlockTile::emit(const Substitution& matrix, const Expr& first_row, const Expr& end_row,
                     const Expr& first_column) {
  matrix_ = matrix;
  lhs_.first = first_row;
  lhs_.end = end_row;
  rhs_.first = first_column;
  rhs_.end = contraction_.column.extent();
  for (int64_t i = 0; i < shape_.thread_m * shape_.thread_n; ++i)
    b_.store(totals_, i, integer(type_, 0));
  b_.loop("k_block", ceil_div(k_, shape_.k), [&](const Expr& k_block) {
    for (const Side& side : {lhs_, rhs_}) copy_k_block(side, k_block * shape_.k);
    shape_.mma != nullptr ? multiply_k_block_by(*shape_.mma) : multiply_k_block();
  });
  write_results();
}

void BlockTile::copy_k_block(const Side& side, const Expr& first_k) {
  const bool is_k_contiguous =
      side.axes.empty() ||
      stride_of(side.operand, nest_.reduce_axes.back()) < stride_of(side.operand, side.axes.back());
  const Expr element =
      shape_.mma != nullptr
          ? cast(DType::UInt32, bitcast(DType::UInt16, cast(shape_.mma->lhs, side.operand.value())))
          : side.operand.value();
  const int held = b_.add_buffer("held", element.type(), k_pack(), Space::Stack);
  Exprs extents{words(), side.size};
  if (is_k_contiguous) std::swap(extents[0], extents[1]);
  builder_.distribute(extents, [&](Exprs point) {
    if (is_k_contiguous) std::swap(point[0], point[1]);
    const Expr own = side.first + point[1];
    for (int64_t i = 0; i < k_pack(); ++i) {
      const Expr k = first_k + point[0] * k_pack() + i;
      b_.store(held, i, integer(element.type(), 0));
      b_.when((k < k_) & (own < side.end), [&] {
        const Substitution at = with(matrix_, side.axes, locate(b_, own, extents_of(side.axes)));
        const Exprs k_point = locate(b_, k, extents_of(nest_.reduce_axes));
        b_.store(held, i, substitute(element, with(at, nest_.reduce_axes, k_point)));
      });
    }
    Expr word = b_.load(held, 0);
    for (int64_t i = 1; i < k_pack(); ++i)
      word = word | binary(Kind::ShiftLeft, b_.load(held, i), i * info(shape_.mma->lhs).bits);
    b_.store(side.buffer, slot(side, point[1], point[0]), word);
  });
}

void BlockTile::multiply_k_block() {
  b_.loop("k", shape_.k, [&](const Expr& k) {
    const auto read = [&](const Side& side, const Expr& place) {
      return b_.let("operand", b_.load(side.buffer, slot(side, place, k)));
    };
    const Exprs rhs =
        map(iota(0, shape_.thread_n), [&](int64_t j) { return read(rhs_, column(j)); });
    for (int64_t i = 0; i < shape_.thread_m; ++i) {
      const Expr lhs = read(lhs_, row(i));
      for (int64_t j = 0; j < shape_.thread_n; ++j) {
        const int64_t own = (i * shape_.thread_n) + j;
        b_.store(totals_, own, accumulate(Reducer::Sum, b_.load(totals_, own), lhs * rhs[j]));
      }
    }
  });
}

/// `loop::Mma` says which thread holds what.
void BlockTile::multiply_k_block_by(const MatrixInstruction& mma) {
  const int64_t step_words = mma.k / k_pack();
  // The rows and columns that a thread holds of one instruction's result.
  const int64_t rows = mma.m / kFragmentRows;
  const int64_t columns = mma.n / kFragmentRows * kTotalsOfAFragment;
  const Expr own_word = floor_mod(builder_.thread, kFragmentWords);
  const Expr first_column = column(0) - own_word * kTotalsOfAFragment +
                            floor_div(floor_mod(builder_.thread, kWarp), kFragmentWords);
  b_.loop("k", words() / step_words, [&](const Expr& k_step) {
    const auto read_fragments = [&](const Side& side, const Expr& first, int size) {
      Exprs result;
      for (int64_t word = 0; word < step_words; word += kFragmentWords) {
        for (int place = 0; place < size; place += kFragmentRows) {
          const Expr position = slot(side, first + place, k_step * step_words + word + own_word);
          result.push_back(b_.let("word", b_.load(side.buffer, position)));
        }
      }
      return result;
    };
    const auto rhs = map(iota(0, shape_.thread_n / columns), [&](int64_t j) {
      return read_fragments(rhs_, first_column + j * mma.n, mma.n);
    });
    for (int64_t i = 0; i < shape_.thread_m; i += rows) {
      const Exprs lhs = read_fragments(lhs_, row(i), mma.m);
      for (int64_t j = 0; j < std::ssize(rhs); ++j) {
        const Integers positions = map(iota(0, rows * columns), [&](int64_t own) {
          return ((i + (own / columns)) * shape_.thread_n) + (j * columns) + (own % columns);
        });
        b_.mma({&mma, totals_, positions, concat(lhs, rhs[j])});
      }
    }
  });
}

void BlockTile::write_results() {
  // The epilogue's loop reads a copy, or its indices would keep the totals out of registers.
  const int64_t count = shape_.thread_m * shape_.thread_n;
  const int results = b_.add_buffer("results", type_, count, Space::Stack);
  for (int64_t i = 0; i < count; ++i) b_.store(results, i, b_.load(totals_, i));
  b_.loop("i", shape_.thread_m, [&](const Expr& i) {
    b_.when(lhs_.first + row(i) < lhs_.end, [&] {
      const Substitution at = with(matrix_, contraction_.rows,
                                   locate(b_, lhs_.first + row(i), extents_of(contraction_.rows)));
      b_.loop("j", shape_.thread_n, [&](const Expr& j) {
        b_.when(rhs_.first + column(j) < rhs_.end, [&] {
          const Expr own = b_.let_below("column", rhs_.first + column(j), rhs_.end);
          const Expr total = b_.load(results, i * shape_.thread_n + j);
          builder_.write(nest_, with(at, {contraction_.column, nest_.reduced}, {own, total}));
        });
      });
    });
  });
}

}  // namespace tenon::gpu
