// Attention for many rows. Each lane is a row, so the softmax needs no operation across lanes, and
// both products broadcast one element of a key or a value, whatever their layout:
//
//   queries[width][rows] = the task's queries, transposed
//   for each block of keys
//     for each tile of keys:     scores[key][rows]    = sum of keys[key, i] * queries[i][rows]
//     for each key:              scores[key][rows]    = exp(scores - largest)
//     for each tile of elements: sums[element][rows] += sum of values[key, element] *
//     scores[key][rows]
//   store the sums, transposed

#include "schedule/cpu/attention.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;

constexpr DType kFloat = DType::Float32;
constexpr int64_t kBlockKeys = 64;

class AlongRows {
 public:
  explicit AlongRows(const AttentionTask& task) : task_(task) {}

  void run() {
    start();
    task_.for_each_block(kBlockKeys, [&](const Expr& first, const Expr& count) {
      find_scores(widened(task_.keys, attention_.key_stride, attention_.width, first, count), first,
                  count);
      find_weights(count);
      add_values(
          widened(task_.values, attention_.value_stride, attention_.value_width, first, count),
          count);
    });
    b_.loop("row", task_.rows, [&](const Expr& row) {
      const int width = task_.lanes_along_width();
      b_.vector_loop(
          attention_.value_width, width, 1, [&](const Expr& start, int, const Expr& lane) {
            task_.store_result(row, start + lane, b_.load(sums_, (start + lane) * rows_ + row));
          });
      task_.store_result(row, attention_.value_width, b_.load(largest_, row));
      task_.store_result(row, attention_.value_width + 1, b_.load(total_, row));
    });
  }

 private:
  /// A block of keys or values in float32.
  struct Block {
    int buffer;
    Expr stride;
  };

  int add_scratch(const char* name, int64_t size, DType type = kFloat) {
    return b_.add_buffer(name, type, size, Space::Scratch);
  }

  void for_each_vector(const std::function<void(const Expr& row)>& body) {
    b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
      for (int start = 0; start < rows_; start += lanes_) body(start + lane);
    });
  }

  /// Lanes beyond the task's last row repeat it.
  void start() {
    b_.loop("row", rows_, [&](const Expr& row) {
      const Expr own = b_.let("own", min(row, task_.rows - 1));
      for (const int side : {0, 1}) b_.store(bounds_, side * rows_ + row, task_.bound(own, side));
      b_.vector_loop(attention_.width, task_.lanes_along_width(), 1,
                     [&](const Expr& start, int, const Expr& lane) {
                       b_.store(queries_, (start + lane) * rows_ + row,
                                task_.query(own, start + lane));
                     });
    });
    b_.loop("element", attention_.value_width, [&](const Expr& element) {
      for_each_vector(
          [&](const Expr& row) { b_.store(sums_, element * rows_ + row, real(kFloat, 0)); });
    });
    for_each_vector([&](const Expr& row) {
      b_.store(largest_, row, minus_infinity());
      b_.store(total_, row, real(kFloat, 0));
    });
  }

  Block widened(int source, const Expr& stride, int64_t width, const Expr& first,
                const Expr& count) {
    if (b_.dtype(source) == kFloat) return {b_.view(source, first * stride), stride};
    const int lanes = task_.lanes_along_width();
    b_.loop("key", count, [&](const Expr& key) {
      b_.lanes(lanes, lanes, [&](const Expr& lane) {
        for (int start = 0; start < width; start += lanes) {
          b_.store(wide_, key * width + start + lane,
                   cast(kFloat, b_.load(source, (first + key) * stride + start + lane)));
        }
      });
    });
    return {wide_, width};
  }

  /// Adds to the tile the products of `scalar(i, step)` and the vectors of `buffer[step]`.
  void multiply(const Expr& steps, int unroll, int buffer,
                const std::function<Expr(int i, const Expr& step)>& scalar) {
    b_.loop("k", floor_div(steps, unroll), [&](const Expr& outer) {
      for (int inner = 0; inner < unroll; ++inner) {
        const Expr step = outer * unroll + inner;
        b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
          Exprs results;
          for (int i = 0; i < tile_ * kRowVectors; ++i) {
            const Expr vector = b_.load(buffer, step * rows_ + i % kRowVectors * lanes_ + lane);
            results.push_back(b_.let("sum", mul_add(scalar(i / kRowVectors, step), vector,
                                                    b_.load(registers_, i * lanes_ + lane))));
          }
          for (int i = 0; i < std::ssize(results); ++i)
            b_.store(registers_, i * lanes_ + lane, results[i]);
        });
      }
    });
  }

  /// A tile's keys beyond the block's last repeat it, and are not used.
  void find_scores(const Block& keys, const Expr& first, const Expr& count) {
    constexpr int kUnroll = 4;
    b_.loop("tile", ceil_div(count, tile_), [&](const Expr& tile) {
      b_.clobber_registers();
      const Exprs own = map(iota(0, tile_), [&](int64_t i) {
        return b_.let("key", min(tile * tile_ + i, count - 1));
      });
      const std::vector<int> views = map(own, [&](const Expr& key) {
        return b_.view(keys.buffer, b_.let_opaque("start", key * keys.stride));
      });
      for (int i = 0; i < tile_; ++i)
        for_each_vector(
            [&](const Expr& row) { b_.store(registers_, i * rows_ + row, real(kFloat, 0)); });
      multiply(attention_.width, kUnroll, queries_,
               [&](int i, const Expr& step) { return b_.load(views[i], step); });
      for (int i = 0; i < tile_; ++i) {
        for_each_vector([&](const Expr& row) {
          b_.store(scores_, (tile * tile_ + i) * rows_ + row, b_.load(registers_, i * rows_ + row));
        });
      }
    });
    for_each_vector([&](const Expr& row) { b_.store(registers_, row, b_.load(largest_, row)); });
    b_.loop("key", count, [&](const Expr& key) {
      const Expr number = cast(DType::Int32, first + key);
      for_each_vector([&](const Expr& row) {
        const Expr is_visible =
            (b_.load(bounds_, row) <= number) & (number < b_.load(bounds_, rows_ + row));
        const Expr score = b_.let(
            "score",
            select(is_visible, task_.score(b_.load(scores_, key * rows_ + row), row, first + key),
                   minus_infinity()));
        b_.store(scores_, key * rows_ + row, score);
        b_.store(registers_, row, larger(score, b_.load(registers_, row)));
      });
    });
    for_each_vector([&](const Expr& row) { b_.store(next_, row, b_.load(registers_, row)); });
  }

  /// Leaves in `next_` the factor by which the earlier blocks' sums shrink.
  void find_weights(const Expr& count) {
    const int shifts = b_.add_buffer("shifts", kFloat, rows_, Space::Stack);
    for_each_vector([&](const Expr& row) {
      const Expr largest = b_.let("largest", b_.load(next_, row));
      b_.store(shifts, row, shift_for(largest));
      b_.store(next_, row, exp(b_.load(largest_, row) - shift_for(largest)));
      b_.store(largest_, row, largest);
      b_.store(registers_, row, real(kFloat, 0));
    });
    b_.loop("key", count, [&](const Expr& key) {
      b_.lanes(lanes_, lanes_, [&](const Expr& lane) {
        const Exprs weights = map(iota(0, kRowVectors), [&](int64_t i) {
          const Expr row = i * lanes_ + lane;
          return b_.let("weight", exp(b_.load(scores_, key * rows_ + row) - b_.load(shifts, row)));
        });
        for (int i = 0; i < kRowVectors; ++i) {
          const Expr row = i * lanes_ + lane;
          b_.store(scores_, key * rows_ + row, weights[i]);
          b_.store(registers_, row, b_.load(registers_, row) + weights[i]);
        }
      });
    });
    for_each_vector([&](const Expr& row) {
      b_.store(total_, row,
               mul_add(b_.load(total_, row), b_.load(next_, row), b_.load(registers_, row)));
    });
  }

  void add_values(const Block& values, const Expr& count) {
    b_.loop("tile", attention_.value_width / tile_, [&](const Expr& tile) {
      b_.clobber_registers();
      const auto for_each_sum =
          [&](const std::function<void(const Expr&, const Expr&, const Expr&)>& body) {
            for (int i = 0; i < tile_; ++i)
              for_each_vector([&](const Expr& row) {
                body(row, i * rows_ + row, (tile * tile_ + i) * rows_ + row);
              });
          };
      for_each_sum([&](const Expr& row, const Expr& own, const Expr& position) {
        b_.store(registers_, own, b_.load(sums_, position) * b_.load(next_, row));
      });
      const int view = b_.view(values.buffer, b_.let_opaque("start", tile * tile_));
      multiply(count, 1, scores_,
               [&](int i, const Expr& key) { return b_.load(view, key * values.stride + i); });
      for_each_sum([&](const Expr&, const Expr& own, const Expr& position) {
        b_.store(sums_, position, b_.load(registers_, own));
      });
    });
  }

  const AttentionTask& task_;
  const Attention& attention_ = task_.attention;
  loop::Builder& b_ = task_.builder.b;
  const int lanes_ = task_.builder.width_for(kFloat);
  const int rows_ = kRowVectors * lanes_;
  /// The keys, or the elements of a value, whose sums are in registers at once. It must divide both
  /// a block and a value, even if a sum then spills.
  const int tile_ = divisor_within(
      Attention::kWidthStep,
      static_cast<int>(ceil_div(task_.builder.target.processor.vector_registers, kRowVectors + 1)));
  const int registers_ = b_.add_buffer("tile", kFloat, tile_* rows_, Space::Stack);
  const int queries_ = add_scratch("queries", attention_.width* rows_);
  const int scores_ = add_scratch("scores", kBlockKeys* rows_);
  const int sums_ = add_scratch("sums", attention_.value_width* rows_);
  const int wide_ =
      add_scratch("wide", kBlockKeys* std::max(attention_.width, attention_.value_width));
  const int bounds_ = add_scratch("bounds", int64_t{2} * rows_, DType::Int32);
  // For each row: the largest score so far, the sum of the weights, and a block's new largest.
  const int largest_ = add_scratch("largest", rows_);
  const int total_ = add_scratch("total", rows_);
  const int next_ = add_scratch("next", rows_);
};

}  // namespace

void attend_along_rows(const AttentionTask& task) { AlongRows(task).run(); }

}  // namespace tenon::cpu
