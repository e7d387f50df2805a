// Attention in float32, for any GPU. A few threads share a row. Each computes the scores of some of
// a block's keys, and then the sums for some chunks of the values. The row's largest score and its
// weights pass between them through shared memory.

#include "loop/words.h"
#include "schedule/gpu/attention.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

using Space = loop::Buffer::Space;

constexpr DType kFloat = DType::Float32;
constexpr int64_t kChunk = loop::kWordsOfAChunk;

class Float32Attention {
 public:
  Float32Attention(const AttentionTask& task, int64_t rows) : task_(task), size_(rows) {}

  void emit() {
    builder_.distribute({size_, attention_.width / kChunk}, [&](const Exprs& at) {
      const Expr row = min(task_.first_row + at[0], attention_.rows - 1);
      const Exprs elements = load_together(
          b_, map(iota(0, kChunk),
                  [&](int64_t i) { return cast(kFloat, task_.query(row, at[1] * kChunk + i)); }));
      b_.add(loop::StoreWords{queries_.buffer, at[0] * queries_.stride + at[1] * kChunk,
                              loop::to_words(elements)});
    });
    task_.for_each_block(size_, keys_, values_, [&](const Expr& first) {
      share_weights(find_scores(first));
      add_values();
    });
    b_.when(row_.exists, [&] { write_row(); });
  }

 private:
  Exprs read(const AttentionTask::Tile& tile, const Expr& row, const Expr& chunk) {
    return loop::from_words(kFloat,
                            b_.load_words(tile.buffer, row * tile.stride + chunk * kChunk, kChunk));
  }

  /// The thread's `i`th key of a block, or its `i`th chunk of a value.
  Expr own(int64_t i) const { return lane_ + i * lanes_; }

  Exprs find_scores(const Expr& first) {
    const Integers keys = iota(0, size_ / lanes_);
    const int products = builder_.add_totals(Reducer::Sum, kFloat, std::ssize(keys));
    b_.loop(
        "chunk", attention_.width / kChunk,
        [&](const Expr& chunk) {
          const Exprs query = read(queries_, place_, chunk);
          for (const int64_t j : keys) {
            const Exprs key = read(keys_, own(j), chunk);
            Expr product = b_.load(products, j);
            for (int64_t i = 0; i < kChunk; ++i) product = mul_add(query[i], key[i], product);
            b_.store(products, j, product);
          }
        },
        2);
    return map(keys, [&](int64_t j) {
      return b_.let("score", task_.score(b_.load(products, j), row_, first + own(j)));
    });
  }

  /// One step of the online softmax.
  void share_weights(const Exprs& scores) {
    const Expr before = b_.let("before", b_.load(largest_, 0));
    Expr largest = before;
    for (const Expr& score : scores) largest = larger(score, largest);
    b_.store(maxima_, builder_.thread, largest);
    for (int64_t lane = 0; lane < lanes_; ++lane)
      largest = larger(b_.load(maxima_, place_ * lanes_ + lane), largest);
    largest = b_.let("largest", largest);
    b_.store(largest_, 0, largest);
    const Expr shift = shift_for(largest);
    for (int64_t j = 0; j < std::ssize(scores); ++j)
      b_.store(weights_, place_ * (size_ + 1) + own(j), exp(scores[j] - shift));
    for (int64_t i = 0; i <= chunks_ * kChunk; ++i)
      b_.store(sums_, i, b_.load(sums_, i) * exp(before - shift));
  }

  void add_values() {
    b_.loop(
        "key", size_,
        [&](const Expr& key) {
          const Expr weight = b_.let("weight", b_.load(weights_, place_ * (size_ + 1) + key));
          for (int64_t j = 0; j < chunks_; ++j) {
            const Exprs value =
                read(values_, key, min(own(j), (attention_.value_width / kChunk) - 1));
            for (int64_t i = 0; i < kChunk; ++i)
              b_.store(sums_, (j * kChunk) + i,
                       mul_add(weight, value[i], b_.load(sums_, (j * kChunk) + i)));
          }
          b_.store(sums_, chunks_ * kChunk, b_.load(sums_, chunks_ * kChunk) + weight);
        },
        2);
  }

  void write_row() {
    const auto write_pair = [&](const Expr& element, const Exprs& pair) {
      b_.add(loop::StoreWords{task_.result(), task_.result_position(row_, element),
                              loop::to_words(pair)});
    };
    for (int64_t j = 0; j < chunks_; ++j) {
      b_.when(own(j) < attention_.value_width / kChunk, [&] {
        for (int64_t i = 0; i < kChunk; i += 2)
          write_pair(own(j) * kChunk + i,
                     {b_.load(sums_, (j * kChunk) + i), b_.load(sums_, (j * kChunk) + i + 1)});
      });
    }
    b_.when(equal(lane_, 0), [&] {
      write_pair(attention_.value_width, {b_.load(largest_, 0), b_.load(sums_, chunks_ * kChunk)});
    });
  }

  const AttentionTask& task_;
  /// The task's rows, and the keys of a block.
  const int64_t size_;
  const Attention& attention_ = task_.attention;
  ScheduleBuilder& builder_ = task_.builder;
  loop::Builder& b_ = builder_.b;
  /// The threads of a row, and the chunks of a value that each has.
  const int64_t lanes_ = builder_.threads / size_;
  const int64_t chunks_ = ceil_div(attention_.value_width / kChunk, lanes_);
  const Expr place_ = floor_div(builder_.thread, lanes_);
  const Expr lane_ = floor_mod(builder_.thread, lanes_);
  const AttentionTask::Row row_ = task_.row(place_);
  const AttentionTask::Tile queries_ = task_.add_tile(kFloat, size_, attention_.width);
  const AttentionTask::Tile keys_ = task_.add_tile(kFloat, size_, attention_.width);
  const AttentionTask::Tile values_ = task_.add_tile(kFloat, size_, attention_.value_width);
  const int maxima_ = b_.add_buffer("maxima", kFloat, builder_.threads, Space::Shared);
  const int weights_ = b_.add_buffer("weights", kFloat, size_*(size_ + 1), Space::Shared);
  const int largest_ = builder_.add_totals(Reducer::Max, kFloat);
  /// The last is the sum of the weights.
  const int sums_ = builder_.add_totals(Reducer::Sum, kFloat, (chunks_ * kChunk) + 1);
};

}  // namespace

int64_t bytes_to_attend_in_float32(const Attention& attention, int64_t rows) {
  const int64_t tiles = (2 * attention.width) + attention.value_width + (3 * kChunk);
  const int64_t most_lanes = 8;
  return rows * (tiles + rows + 1 + most_lanes) * loop::kWordBytes;
}

void attend_in_float32(const AttentionTask& task, int64_t rows) {
  Float32Attention(task, rows).emit();
}

}  // namespace tenon::gpu
