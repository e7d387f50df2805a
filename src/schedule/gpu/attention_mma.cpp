// Attention on tensor cores. Each warp has 16 rows, whose queries and sums stay in its registers.
// The scores come out of the first product in just the places from which the second takes its
// weights, so they stay there too. The four threads that share a row join their maxima by shuffles.

#include "loop/words.h"
#include "schedule/gpu/attention.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

constexpr DType kFloat = DType::Float32;
constexpr int64_t kKeys = 64;
constexpr int kWarp = 32;
/// The side of a fragment, and twice that: the rows and the depth of an instruction.
constexpr int kSide = 8;
constexpr int kStep = 2 * kSide;
constexpr int kThreadsOfARow = 4;

/// A thread holds two neighbouring totals of each of its two rows, in each fragment's columns.
int64_t total_at(int64_t fragment, int64_t half, int64_t i) {
  return (((fragment * 2) + half) * 2) + i;
}

class TensorCoreAttention {
 public:
  TensorCoreAttention(const AttentionTask& task, const MatrixInstruction& mma)
      : task_(task), mma_(mma) {}

  void emit() {
    // The weights are rounded to 16 bits.
    b_.allow_coarse_functions();
    const auto queries = map(iota(0, keys_.width / kStep), [&](int64_t step) {
      return lhs_words(step,
                       [&](int64_t fragment, int64_t half) { return query_pair(fragment, half); });
    });
    task_.for_each_block(kKeys, keys_, values_, [&](const Expr& first) {
      const int scores = builder_.add_totals(Reducer::Sum, kFloat, total_at(kKeys / kSide, 0, 0));
      const Expr fragment = floor_div(lane_, kSide);
      for (int64_t step = 0; step < std::ssize(queries); ++step) {
        for (int64_t j = 0; j < kKeys / kStep; ++j)
          multiply(scores, j, queries[step],
                   read(keys_, 2 * j + floor_div(fragment, 2), 2 * step + floor_mod(fragment, 2),
                        false));
      }
      for (const int half : {0, 1}) turn_into_weights(scores, half, first);
      for (int64_t step = 0; step < kKeys / kStep; ++step) {
        const Exprs weights = lhs_words(step, [&](int64_t j, int64_t half) {
          return Exprs{b_.load(scores, total_at(j, half, 0)),
                       b_.load(scores, total_at(j, half, 1))};
        });
        for (int64_t j = 0; j < values_.width / kStep; ++j)
          multiply(sums_, j, weights,
                   read(values_, 2 * step + floor_mod(fragment, 2), 2 * j + floor_div(fragment, 2),
                        true));
      }
    });
    for (const int half : {0, 1}) write_row(half);
  }

 private:
  Exprs query_pair(int64_t fragment, int64_t half) {
    if (fragment * kSide >= attention_.width) return {real(kFloat, 0), real(kFloat, 0)};
    return load_together(b_, map(iota(0, 2), [&](int64_t i) {
                           return task_.query(rows_[half].number, fragment * kSide + pair_ + i);
                         }));
  }

  /// The lhs of one instruction, given the thread's two elements of each fragment along K and half.
  Exprs lhs_words(int64_t step, const std::function<Exprs(int64_t, int64_t)>& pair) {
    return map(iota(0, 4), [&](int64_t i) {
      const Exprs narrow = map(pair((2 * step) + (i / 2), i % 2), [&](const Expr& x) {
        return x.type() == mma_.lhs ? x : cast(mma_.lhs, cast(kFloat, x));
      });
      return b_.let("word", loop::to_words(narrow)[0]);
    });
  }

  /// Loads four fragments, of which this thread names the one at these numbers of keys and chunks.
  Exprs read(const AttentionTask::Tile& tile, const Expr& eighth, const Expr& chunk,
             bool transposes) {
    return b_.load_fragments(
        tile.buffer,
        (eighth * kSide + floor_mod(lane_, kSide)) * tile.stride + chunk * loop::kWordsOfAChunk,
        transposes);
  }

  /// Adds to the `j`th 16 columns of some totals.
  void multiply(int totals, int64_t j, const Exprs& lhs, const Exprs& rhs) {
    for (const int64_t side : {0, 1}) {
      const int64_t first = total_at((2 * j) + side, 0, 0);
      b_.add(loop::Mma{&mma_, totals, iota(first, first + 4),
                       concat(lhs, take(drop(rhs, 2 * side), 2))});
    }
  }

  /// One step of the online softmax, for one of the thread's rows.
  void turn_into_weights(int scores, int half, const Expr& first) {
    const Expr before = b_.let("before", b_.load(largest_, half));
    Expr largest = before;
    Exprs own;
    for (int64_t i = 0; i < 2 * kKeys / kSide; ++i) {
      const Expr product = b_.load(scores, total_at(i / 2, half, i % 2));
      own.push_back(b_.let(
          "score", task_.score(product, rows_[half], first + (i / 2 * kSide) + pair_ + (i % 2))));
      largest = larger(own.back(), largest);
    }
    for (int mask = 1; mask < kThreadsOfARow; mask *= 2)
      largest = larger(b_.shuffle(largest, mask), largest);
    b_.store(largest_, half, largest);
    const Expr shift = shift_for(largest);
    const Expr factor = exp(before - shift);
    Expr total = b_.load(totals_, half) * factor;
    for (int64_t i = 0; i < std::ssize(own); ++i) {
      b_.store(scores, total_at(i / 2, half, i % 2), exp(own[i] - shift));
      total = total + exp(own[i] - shift);
    }
    b_.store(totals_, half, total);
    for (int64_t i = 0; i < 2 * values_.width / kSide; ++i) {
      const int64_t position = total_at(i / 2, half, i % 2);
      b_.store(sums_, position, b_.load(sums_, position) * factor);
    }
  }

  void write_row(int half) {
    const Expr total = builder_.join_totals({floor_mod(lane_, kThreadsOfARow), kThreadsOfARow},
                                            Reducer::Sum, b_.load(totals_, half));
    const auto write_pair = [&](const Expr& element, const Exprs& pair) {
      b_.add(loop::StoreWords{task_.result(), task_.result_position(rows_[half], element),
                              loop::to_words(pair)});
    };
    b_.when(rows_[half].exists, [&] {
      for (int64_t j = 0; j < attention_.value_width / kSide; ++j)
        write_pair(j * kSide + pair_,
                   {b_.load(sums_, total_at(j, half, 0)), b_.load(sums_, total_at(j, half, 1))});
      b_.when(equal(pair_, 0),
              [&] { write_pair(attention_.value_width, {b_.load(largest_, half), total}); });
    });
  }

  const AttentionTask& task_;
  const MatrixInstruction& mma_;
  const Attention& attention_ = task_.attention;
  ScheduleBuilder& builder_ = task_.builder;
  loop::Builder& b_ = builder_.b;
  const Expr lane_ = floor_mod(builder_.thread, kWarp);
  /// The first of the thread's two columns in a fragment.
  const Expr pair_ = floor_mod(lane_, kThreadsOfARow) * 2;
  const std::vector<AttentionTask::Row> rows_ = map(iota(0, 2), [&](int64_t half) {
    return task_.row(floor_div(builder_.thread, kWarp) * kStep + half * kSide +
                     floor_div(lane_, kThreadsOfARow));
  });
  const AttentionTask::Tile keys_ =
      task_.add_tile(mma_.rhs, kKeys, round_up(attention_.width, kStep));
  const AttentionTask::Tile values_ =
      task_.add_tile(mma_.rhs, kKeys, round_up(attention_.value_width, kStep));
  const int sums_ =
      builder_.add_totals(Reducer::Sum, kFloat, total_at(values_.width / kSide, 0, 0));
  /// For each of its rows: the largest score so far, and the sum of this thread's weights.
  const int largest_ = builder_.add_totals(Reducer::Max, kFloat, 2);
  const int totals_ = builder_.add_totals(Reducer::Sum, kFloat, 2);
};

}  // namespace

void attend_on_tensor_cores(const AttentionTask& task, const MatrixInstruction& mma) {
  TensorCoreAttention(task, mma).emit();
}

}  // namespace tenon::gpu
