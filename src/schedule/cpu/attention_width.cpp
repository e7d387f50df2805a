// Attention for a few rows, as in a step of decoding. It is bound by reading the keys and values,
// so vectors run along their rows, and each is widened once for a tile of heads:
//
//   for each block of keys, and tile of heads
//     for each few keys:    partial[head][key] = a vector of sums of query * key
//     for each head:        scores[head][keys] = score(the sums of those vectors' lanes)
//                           scores             = exp(scores - largest)
//     for each few vectors of the values' width, and each key
//       sums[head][vector] += scores[head][key] * values[key][vector]

#include "schedule/cpu/attention.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;

constexpr DType kFloat = DType::Float32;
constexpr int64_t kBlockKeys = 64;
constexpr int64_t kPrefetchSteps = kBlockKeys / 2;

class AlongWidth {
 public:
  explicit AlongWidth(const AttentionTask& task) : task_(task) {}

  void run() {
    b_.loop("row", task_.rows, [&](const Expr& row) {
      for_each_element(
          [&](const Expr& element) { b_.store(sums_, row * width_ + element, real(kFloat, 0)); });
      b_.store(largest_, row, minus_infinity());
      b_.store(total_, row, real(kFloat, 0));
    });
    task_.for_each_block(kBlockKeys, [&](const Expr& first, const Expr& count) {
      b_.loop("tile", floor_div(task_.rows, heads_), [&](const Expr& tile) {
        multiply_keys(tile * heads_, first, count);
        b_.loop("head", heads_,
                [&](const Expr& head) { find_weights(head, tile * heads_ + head, first, count); });
        add_values(tile * heads_, first, count);
      });
    });
    b_.loop("row", task_.rows, [&](const Expr& row) {
      for_each_element([&](const Expr& element) {
        task_.store_result(row, element, b_.load(sums_, row * width_ + element));
      });
      task_.store_result(row, width_, b_.load(largest_, row));
      task_.store_result(row, width_ + 1, b_.load(total_, row));
    });
  }

 private:
  int add_scratch(const char* name, int64_t size) {
    return b_.add_buffer(name, kFloat, size, Space::Scratch);
  }

  void for_each_element(const loop::Builder::CountedBody& body) {
    b_.vector_loop(width_, lanes_, 1,
                   [&](const Expr& start, int, const Expr& lane) { body(start + lane); });
  }

  /// Prefetches the block after the one from `first`, in `kPrefetchSteps` steps. Each takes a row
  /// from four places, since DRAM serves several streams faster than one.
  void prefetch(const Expr& first, const Expr& step) {
    const auto row = [&](int buffer, const Expr& start, int64_t width) {
      for (int64_t at = 0; at < width; at += kCacheLine / byte_size(b_.dtype(buffer)))
        b_.prefetch(buffer, start + at, 2);
    };
    for (const int64_t half : {0, 1}) {
      const Expr key = first + kBlockKeys + half * kPrefetchSteps + step;
      row(task_.keys, key * attention_.key_stride, attention_.width);
      row(task_.values, key * attention_.value_stride, width_);
    }
  }

  /// Runs `body` for each `i` below `count`, in one of `loops` loops of up to `most` iterations.
  /// Together, those take half of the steps of prefetching, from `first_step` on.
  void loop_with_prefetches(const Expr& first, const Expr& count, int64_t most, int64_t loops,
                            const Expr& number, int64_t first_step,
                            const loop::Builder::CountedBody& body) {
    const int64_t period = std::max<int64_t>(most * loops / (kPrefetchSteps / 2), 1);
    b_.loop("i", count, [&](const Expr& i) {
      const Expr done = number * most + i;
      b_.when(equal(floor_mod(done, period), 0),
              [&] { prefetch(first, first_step + floor_div(done, period)); });
      body(i);
    });
  }

  /// Keys beyond the block's last repeat it.
  void multiply_keys(const Expr& first_row, const Expr& first, const Expr& count) {
    const int keys = divisor_within(kBlockKeys, std::min(sums_in_registers_ / heads_, 4));
    const int tile = b_.add_buffer("tile", kFloat, heads_ * keys * lanes_, Space::Stack);
    loop_with_prefetches(
        first, ceil_div(count, keys), kBlockKeys / keys, 1, 0, 0, [&](const Expr& number) {
          const std::vector<int> views = map(iota(0, keys), [&](int64_t i) {
            const Expr key = first + min(number * keys + i, count - 1);
            return b_.view(task_.keys, b_.let_opaque("start", key * attention_.key_stride));
          });
          const auto for_each_sum =
              [&](const std::function<void(int head, int key, const Expr& lane, const Expr& slot)>&
                      body) {
                b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
                  for (int i = 0; i < heads_ * keys; ++i)
                    body(i % heads_, i / heads_, lane, i * lanes_ + lane);
                });
              };
          for_each_sum([&](int, int, const Expr&, const Expr& slot) {
            b_.store(tile, slot, real(kFloat, 0));
          });
          b_.loop("k", attention_.width / lanes_, [&](const Expr& vector) {
            for_each_sum([&](int head, int key, const Expr& lane, const Expr& slot) {
              const Expr element = vector * lanes_ + lane;
              b_.store(tile, slot,
                       mul_add(task_.query(first_row + head, element),
                               cast(kFloat, b_.load(views[key], element)), b_.load(tile, slot)));
            });
          });
          for_each_sum([&](int head, int key, const Expr& lane, const Expr& slot) {
            b_.store(partial_, (head * kBlockKeys + number * keys + key) * lanes_ + lane,
                     b_.load(tile, slot));
          });
        });
  }

  /// Combines the lanes of a vector on the stack.
  Expr fold(int vector, const std::function<Expr(const Expr&, const Expr&)>& combine) {
    for (int half = lanes_ / 2; half > 0; half /= 2) {
      b_.lanes(lanes_, half, [&](const Expr& lane) {
        b_.store(vector, lane, combine(b_.load(vector, lane), b_.load(vector, lane + half)));
      });
    }
    return b_.let("folded", b_.load(vector, 0));
  }

  void find_weights(const Expr& head, const Expr& row, const Expr& first, const Expr& count) {
    const int running = b_.add_buffer("running", kFloat, lanes_, Space::Stack);
    const auto reduce = [&](const Expr& initial,
                            const std::function<Expr(const Expr& start, const Expr& lane)>& term,
                            const std::function<Expr(const Expr&, const Expr&)>& combine) {
      b_.lanes(lanes_, lanes_, [&](const Expr& lane) { b_.store(running, lane, initial); });
      b_.loop("keys", ceil_div(count, lanes_), [&](const Expr& number) {
        b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
          const Expr value = b_.let("value", term(number * lanes_, lane));
          b_.store(scores_, head * kBlockKeys + number * lanes_ + lane, value);
          b_.store(running, lane, combine(value, b_.load(running, lane)));
        });
      });
      return fold(running, combine);
    };
    const Expr old = b_.let("old", b_.load(largest_, row));
    const Expr end = b_.let("end", min(task_.bound(row, 1), cast(DType::Int32, first + count)));
    const auto score = [&](const Expr& start, const Expr& lane) {
      const Exprs vectors = map(iota(0, lanes_), [&](int64_t i) {
        return b_.load(partial_, (head * kBlockKeys + start + i) * lanes_ + lane);
      });
      const Expr key = cast(DType::Int32, first + start) + cast(DType::Int32, lane);
      const Expr own = task_.score(b_.reduce_lanes(Reducer::Sum, vectors), row,
                                   first + min(start + lane, count - 1));
      return select((task_.bound(row, 0) <= key) & (key < end), own, minus_infinity());
    };
    const Expr largest = reduce(old, score, larger);
    const Expr shift = b_.let("shift", shift_for(largest));
    const auto weight = [&](const Expr& start, const Expr& lane) {
      return exp(b_.load(scores_, head * kBlockKeys + start + lane) - shift);
    };
    const Expr total = reduce(real(kFloat, 0), weight, std::plus());
    const Expr factor = b_.let("factor", exp(old - shift));
    b_.store(factors_, head, factor);
    b_.store(largest_, row, largest);
    b_.store(total_, row, mul_add(b_.load(total_, row), factor, total));
  }

  void add_values(const Expr& first_row, const Expr& first, const Expr& count) {
    const int vectors = divisor_within(width_ / lanes_, sums_in_registers_ / heads_);
    const int64_t passes = width_ / lanes_ / vectors;
    const int tile = b_.add_buffer("tile", kFloat, heads_ * vectors * lanes_, Space::Stack);
    b_.loop("pass", passes, [&](const Expr& pass) {
      const auto for_each_sum =
          [&](const std::function<void(int head, const Expr& element, const Expr& slot)>& body) {
            b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
              for (int i = 0; i < heads_ * vectors; ++i)
                body(i % heads_, (pass * vectors + i / heads_) * lanes_ + lane, i * lanes_ + lane);
            });
          };
      for_each_sum([&](int head, const Expr& element, const Expr& slot) {
        b_.store(tile, slot,
                 b_.load(sums_, (first_row + head) * width_ + element) * b_.load(factors_, head));
      });
      loop_with_prefetches(
          first, count, kBlockKeys, passes, pass, kPrefetchSteps / 2, [&](const Expr& key) {
            for_each_sum([&](int head, const Expr& element, const Expr& slot) {
              const Expr value =
                  b_.load(task_.values, (first + key) * attention_.value_stride + element);
              b_.store(tile, slot,
                       mul_add(b_.load(scores_, head * kBlockKeys + key), cast(kFloat, value),
                               b_.load(tile, slot)));
            });
          });
      for_each_sum([&](int head, const Expr& element, const Expr& slot) {
        b_.store(sums_, (first_row + head) * width_ + element, b_.load(tile, slot));
      });
    });
  }

  const AttentionTask& task_;
  const Attention& attention_ = task_.attention;
  loop::Builder& b_ = task_.builder.b;
  const int lanes_ = task_.lanes_along_width();
  const int64_t width_ = attention_.value_width;
  /// LLVM widens several vectors ahead of their use, and would spill with any more sums.
  const int sums_in_registers_ = task_.builder.target.processor.vector_registers * 5 / 8;
  /// The rows of a tile.
  const int heads_ = divisor_within(attention_.heads, sums_in_registers_ / 2);
  const int partial_ = add_scratch("partial", heads_ * kBlockKeys * lanes_);
  const int scores_ = add_scratch("scores", heads_* kBlockKeys);
  /// For each row of a tile, the factor by which the earlier blocks' sums shrink.
  const int factors_ = add_scratch("factors", heads_);
  // For each of the task's rows.
  const int sums_ = add_scratch("sums", kMostRowsAlongWidth* width_);
  const int largest_ = add_scratch("largest", kMostRowsAlongWidth);
  const int total_ = add_scratch("total", kMostRowsAlongWidth);
};

}  // namespace

void attend_along_width(const AttentionTask& task) { AlongWidth(task).run(); }

}  // namespace tenon::cpu
