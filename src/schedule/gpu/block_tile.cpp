#include "schedule/gpu/block_tile.h"

#include "loop/words.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

using loop::kWordsOfAChunk;
using Emit = loop::Builder::Emit;

constexpr int kWarp = 32;
/// A block has this many warps along M, and as many along N.
constexpr int kWarpsOfASide = 2;
// The fragments of `loop::Mma`: 8 rows by one chunk, of which a thread holds one word and two
// totals.
constexpr int kFragmentRows = 8;
constexpr int kTotalsOfAFragment = 2;
/// Shared memory serves this many chunks at once, if they lie in different banks.
constexpr int kChunksOfTheBanks = 8;

/// The `number`th of the units of `size` from `first` on, or the last that lies below `end`.
Expr clamped(loop::Builder& b, const Expr& first, const Expr& number, int64_t size,
             const Expr& end) {
  return b.let_below(
      "place", floor_mod(end, size) == 0 ? first + number : min(first + number, end - 1), end);
}

class BlockTile {
 public:
  BlockTile(ScheduleBuilder& builder, const Nest& nest, const FlatOperand& lhs,
            const FlatOperand& rhs, const BlockShape& shape, const Substitution& matrix)
      : builder_(builder), nest_(nest), lhs_(lhs), rhs_(rhs), shape_(shape), matrix_(matrix) {}

  void emit(const Expr& first_row, const Expr& first_column) {
    const int64_t pipeline_words = stages_ * stage_words_;
    int64_t pass_rows = shape_.m;
    while (pass_rows * result_stride_ > pipeline_words && pass_rows > rows_of_a_pass())
      pass_rows /= 2;
    shared_ = b_.add_staged("stages", std::max(pipeline_words, pass_rows * result_stride_));
    plan_copies(lhs_, operand_type_, 0, shape_.m, first_row);
    plan_copies(rhs_, shape_.mma != nullptr ? shape_.mma->rhs : type_, shape_.m, shape_.n,
                first_column);
    run_pipeline();
    b_.loop("pass", shape_.m / pass_rows, [&](const Expr& pass) {
      b_.add(loop::Barrier{});
      b_.when(equal(floor_div(row(0), pass_rows), pass), [&] { share_totals(pass_rows); });
      b_.add(loop::Barrier{});
      write_results(first_row + pass * pass_rows, pass_rows, first_column);
    });
  }

 private:
  /// One of the chunks that a thread copies for each K block.
  struct Copy {
    /// Its position within a stage, and its number within the K block.
    Expr slot;
    Expr chunk;
    /// Its elements, in terms of `k`.
    Expr element;
    Expr k;
  };

  /// The position in a stage of a chunk of a row or column. The chunks are swizzled, so that those
  /// of eight neighbouring rows lie in different banks.
  Expr slot(const Expr& place, const Expr& chunk) const {
    const Expr turn = floor_mod(floor_div(place, kChunksOfTheBanks / shape_.chunks), shape_.chunks);
    return (place * shape_.chunks + binary(Kind::Xor, chunk, turn)) * kWordsOfAChunk;
  }

  /// The position in the block of the thread's `i`th row or column.
  Expr row(int64_t i) const {
    if (shape_.mma == nullptr)
      return floor_div(thread_, shape_.threads_along_n()) * shape_.thread_m + i;
    return warp_row_ + floor_div(lane_, kWordsOfAChunk) + i * kFragmentRows;
  }

  Expr column(int64_t i) const {
    if (shape_.mma == nullptr)
      return floor_mod(thread_, shape_.threads_along_n()) + i * shape_.threads_along_n();
    return warp_column_ + floor_mod(lane_, kWordsOfAChunk) * kTotalsOfAFragment +
           (i / kTotalsOfAFragment * kFragmentRows) + (i % kTotalsOfAFragment);
  }

  /// Computes here the divisions that do not depend on K, which a compiler dare not move.
  Expr hoisted(const Expr& element, const Expr& k) {
    Substitution lets;
    for (const Expr& part : subexpressions({element})) {
      if ((part.is(Kind::FloorDiv) || part.is(Kind::FloorMod)) && !part.has_loads() &&
          !depends_on(part, k))
        lets[part] = b_.let("at", part);
    }
    return substitute(element, lets);
  }

  /// Neighbouring threads take chunks that are neighbours in memory. Where a K block has fewer
  /// chunks than the group has threads, some threads copy none.
  void plan_copies(const FlatOperand& operand, DType type, int64_t offset, int64_t size,
                   const Expr& first) {
    const Exprs extents = extents_of(operand.axes);
    const Expr element = substitute(operand.padded(type), matrix_);
    const int64_t count = size * shape_.chunks;
    for (int64_t start = 0; start < count; start += builder_.threads) {
      const Expr own = floor_mod(thread_ + start, count);
      const Expr place =
          operand.runs_along_k ? floor_div(own, shape_.chunks) : floor_mod(own, size);
      const Expr chunk =
          operand.runs_along_k ? floor_mod(own, shape_.chunks) : floor_div(own, size);
      const Exprs point = unflatten(clamped(b_, first, place, size, product(extents)), extents);
      copies_.emplace_back(
          Copy{slot(place + offset, chunk), chunk,
               hoisted(substitute(element, operand.axes, point), operand.k), operand.k},
          thread_ + start < count);
    }
  }

  /// Starts to copy a K block, and returns what finishes that. Beyond K, it copies zeros.
  Emit fetch(const Expr& block) {
    const Expr stage = stage_of(block);
    Substitution numbers;
    std::vector<Emit> rest;
    for (const auto& [copy, is_wanted] : copies_) {
      Expr& number = numbers[copy.chunk];
      if (!number.defined()) number = b_.let("chunk", block * shape_.chunks + copy.chunk);
      const auto start = [&] {
        return start_copy(builder_, shared_, stage + copy.slot,
                          map(iota(0, chunk_length_), [&](int64_t i) {
                            return substitute(copy.element, {{copy.k, number * chunk_length_ + i}});
                          }));
      };
      if (is_wanted.is_true()) {
        rest.push_back(start());
      } else {
        b_.when(is_wanted, [&] { start()(); });
      }
    }
    if (builder_.target.device->copies_async) b_.add(loop::CommitCopies{});
    return [rest] {
      for (const Emit& finish : rest) finish();
    };
  }

  Expr stage_of(const Expr& block) {
    return b_.let("stage", floor_mod(block, stages_) * stage_words_);
  }

  void await_copies(int64_t pending) {
    if (builder_.target.device->copies_async) b_.add(loop::AwaitCopies{static_cast<int>(pending)});
  }

  /// The one barrier of an iteration shows all its K block, and frees the stage of the one before.
  void run_pipeline() {
    const int64_t ahead = stages_ - 1;
    b_.loop("k_block", ahead, [&](const Expr& block) { fetch(block)(); }, 1);
    b_.loop("k_block", blocks_, [&](const Expr& block) {
      const bool has_all = blocks_.bounds().high <= ahead;
      await_copies(has_all ? 0 : ahead - 1);
      b_.add(loop::Barrier{});
      const Emit finish = has_all ? Emit([] {}) : fetch(block + ahead);
      shape_.mma != nullptr ? multiply_by_mma(stage_of(block)) : multiply(stage_of(block));
      finish();
    });
    await_copies(0);
  }

  void multiply(const Expr& stage) {
    b_.loop("chunk", shape_.chunks, [&](const Expr& chunk) {
      const auto read = [&](const Expr& place) {
        return loop::from_words(type_,
                                b_.load_words(shared_, stage + slot(place, chunk), kWordsOfAChunk));
      };
      const auto rhs =
          map(iota(0, shape_.thread_n), [&](int64_t j) { return read(shape_.m + column(j)); });
      for (int64_t i = 0; i < shape_.thread_m; ++i) {
        const Exprs lhs = read(row(i));
        for (int64_t j = 0; j < shape_.thread_n; ++j) {
          const int64_t own = (i * shape_.thread_n) + j;
          Expr total = b_.load(totals_, own);
          for (int64_t k = 0; k < chunk_length_; ++k)
            total = accumulate(Reducer::Sum, total, lhs[k] * rhs[j][k]);
          b_.store(totals_, own, total);
        }
      }
    });
  }

  /// An instruction takes 2 x 2 fragments of the lhs, and two of the rhs along K. So one load of
  /// four fragments serves 16 rows, or 16 columns.
  void multiply_by_mma(const Expr& stage) {
    constexpr int kPlaces = 2 * kFragmentRows;
    const Expr fragment = floor_div(lane_, kFragmentRows);
    for (int64_t chunk = 0; chunk < shape_.chunks; chunk += 2) {
      const auto read = [&](const Expr& first, const Expr& along, const Expr& along_k) {
        const Expr place = first + along * kFragmentRows + floor_mod(lane_, kFragmentRows);
        return b_.load_fragments(shared_, stage + slot(place, chunk + along_k));
      };
      const auto rhs = map(iota(0, shape_.n / kWarpsOfASide / kPlaces), [&](int64_t j) {
        return read(shape_.m + warp_column_ + j * kPlaces, floor_div(fragment, 2),
                    floor_mod(fragment, 2));
      });
      for (int64_t i = 0; i < shape_.thread_m; i += 2) {
        const Exprs lhs =
            read(warp_row_ + i * kFragmentRows, floor_mod(fragment, 2), floor_div(fragment, 2));
        for (int64_t j = 0; j < shape_.thread_n; j += kTotalsOfAFragment) {
          const int64_t upper = (i * shape_.thread_n) + j;
          const int64_t lower = upper + shape_.thread_n;
          b_.add(loop::Mma{shape_.mma,
                           totals_,
                           {upper, upper + 1, lower, lower + 1},
                           concat(lhs, take(drop(rhs[j / 4], j % 4), 2))});
        }
      }
    }
  }

  // The totals go to the epilogue through shared memory, in as few passes as fit. So the epilogue's
  // code is written once, and each of its threads takes a run of columns.

  /// The fewest rows that hold all of each of their threads' totals.
  int64_t rows_of_a_pass() const {
    return shape_.mma != nullptr ? shape_.m / kWarpsOfASide : shape_.thread_m;
  }

  /// Pairs of chunks are swapped here and there, since a thread of the epilogue reads both of one.
  Expr result_slot(const Expr& own_row, const Expr& word) const {
    const Expr chunk = floor_div(word, kWordsOfAChunk);
    const Expr side = floor_mod(chunk + floor_div(chunk, kChunksOfTheBanks) + own_row, 2);
    return own_row * result_stride_ + (floor_div(chunk, 2) * 2 + side) * kWordsOfAChunk +
           floor_mod(word, kWordsOfAChunk);
  }

  void share_totals(int64_t pass_rows) {
    for (int64_t i = 0; i < shape_.thread_m; ++i) {
      const Expr own_row = floor_mod(row(0), pass_rows) + (row(i) - row(0));
      const auto total = [&](int64_t j) { return b_.load(totals_, (i * shape_.thread_n) + j); };
      for (int64_t j = 0; j < shape_.thread_n; ++j) {
        const Expr position = result_slot(own_row, column(j) * total_words_);
        if (shape_.mma == nullptr) {
          const Exprs words = loop::to_words({total(j)});
          for (int64_t word = 0; word < total_words_; ++word)
            b_.store(shared_, position + word, words[word]);
        } else if (j % kTotalsOfAFragment == 0) {
          b_.add(loop::StoreWords{shared_, position, loop::to_words({total(j), total(j + 1)})});
        }
      }
    }
  }

  Exprs read_totals(const Expr& own_row, const Expr& first, int64_t length) {
    Exprs words;
    while (std::ssize(words) < length * total_words_) {
      const Expr position = result_slot(own_row, first * total_words_ + std::ssize(words));
      words = concat(words, length * total_words_ < kWordsOfAChunk
                                ? Exprs{b_.load(shared_, position)}
                                : b_.load_words(shared_, position, kWordsOfAChunk));
    }
    return loop::from_words(type_, words);
  }

  void write_results(const Expr& first_row, int64_t rows, const Expr& first_column) {
    // An epilogue that is not much more than its loads and stores waits for them less if unrolled.
    constexpr size_t kShortEpilogue = 32;
    const Nest epilogue{nest_.axes, nest_.writes};
    const int64_t length =
        std::min(run_length(epilogue, rhs_.axes), int64_t{2} * kWordsOfAChunk / total_words_);
    const int64_t runs = shape_.n / length;
    const Exprs extents = extents_of(lhs_.axes);
    const Expr all_runs = extents_in_runs(rhs_.axes, length)[0];
    const Expr first_run = floor_div(first_column, length);
    const auto is_inside = [](const Expr& place, int64_t size, const Expr& end) {
      return floor_mod(end, size) == 0 ? boolean(true) : place < end;
    };
    const auto body = [&](const Expr& iteration) {
      const Expr own = iteration * builder_.threads + thread_;
      b_.when(own < rows * runs, [&] {
        const Expr own_row = floor_div(own, runs);
        const Expr own_run = floor_mod(own, runs);
        const Exprs totals = read_totals(own_row, own_run * length, length);
        const Exprs point =
            unflatten(clamped(b_, first_row, own_row, shape_.m, product(extents)), extents);
        Run run = run_at(with(matrix_, lhs_.axes, point), rhs_.axes,
                         {clamped(b_, first_run, own_run, runs, all_runs)}, length);
        for (int64_t i = 0; i < length; ++i) run[i][nest_.reduced] = totals[i];
        builder_.write_run(nest_, run,
                           is_inside(first_row + own_row, shape_.m, product(extents)) &
                               is_inside(first_run + own_run, runs, all_runs));
      });
    };
    const Exprs values = map(nest_.writes, &Write::value);
    const bool is_short = std::ranges::count_if(subexpressions(values), [](const Expr& part) {
                            return part.type() != DType::Index;
                          }) < int64_t{kShortEpilogue};
    b_.loop("iteration", ceil_div(rows * runs, builder_.threads), body, is_short ? 4 : 1);
  }

  ScheduleBuilder& builder_;
  loop::Builder& b_ = builder_.b;
  const Nest& nest_;
  const FlatOperand& lhs_;
  const FlatOperand& rhs_;
  const BlockShape& shape_;
  const Substitution& matrix_;
  const DType type_ = nest_.term.type();
  const DType operand_type_ = shape_.mma != nullptr ? shape_.mma->lhs : type_;
  /// The elements in a chunk, and the number of K blocks.
  const int64_t chunk_length_ = loop::kChunkBytes / byte_size(operand_type_);
  const Expr blocks_ = ceil_div(lhs_.depth, shape_.chunks* chunk_length_);
  const int64_t stages_ = std::clamp<int64_t>(blocks_.bounds().high + 1, 2, shape_.stages);
  const int64_t stage_words_ = shape_.stage_bytes() / loop::kWordBytes;
  const int64_t total_words_ = byte_size(type_) / loop::kWordBytes;
  const int64_t result_stride_ = (shape_.n * total_words_) + (int64_t{2} * kWordsOfAChunk);
  const Expr thread_ = builder_.thread;
  const Expr lane_ = floor_mod(thread_, kWarp);
  const Expr warp_row_ = floor_div(thread_, kWarpsOfASide* kWarp) * (shape_.m / kWarpsOfASide);
  const Expr warp_column_ =
      floor_mod(floor_div(thread_, kWarp), kWarpsOfASide) * (shape_.n / kWarpsOfASide);
  const int totals_ = builder_.add_totals(Reducer::Sum, type_, shape_.thread_m* shape_.thread_n);
  int shared_ = -1;
  /// Each has the condition under which this thread makes it.
  std::vector<std::pair<Copy, Expr>> copies_;
};

}  // namespace

BlockShape BlockShape::for_mma(const MatrixInstruction& mma, int64_t m, int64_t n) {
  const auto fragments = [](int64_t size) { return size / kWarpsOfASide / kFragmentRows; };
  return {.m = m,
          .n = n,
          .thread_m = fragments(m),
          .thread_n = fragments(n) * kTotalsOfAFragment,
          .mma = &mma};
}

void emit_block(ScheduleBuilder& builder, const Nest& nest, const FlatOperand& lhs,
                const FlatOperand& rhs, const BlockShape& shape, const Substitution& matrix,
                const Expr& row_block, const Expr& column_block) {
  BlockTile(builder, nest, lhs, rhs, shape, matrix)
      .emit(row_block * shape.m, column_block * shape.n);
}

}  // namespace tenon::gpu
