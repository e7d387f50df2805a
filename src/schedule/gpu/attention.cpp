// The GPU's attention template: FlashAttention (Dao and others, 2022). `graph/attention.h` defines
// the primitive.
//
//   parallel for each group, block of rows, and part of the keys that those rows see
//     for each block of keys
//       copy the keys and the values to shared memory
//       scores  = score(queries * keys), or -inf outside a row's range
//       largest = max(largest, scores)            # the online softmax
//       weights = exp(scores - largest)
//       sums    = sums * exp(old largest - largest) + weights * values
//
// No score leaves the work group. Both products run on tensor cores if all three operands are
// 16-bit floats, or may be rounded to them (`attention_mma.cpp`), and otherwise in float32
// (`attention_float32.cpp`).

#include "schedule/gpu/attention.h"

#include "expr/narrow.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

Expr bound(const AttentionTask& task, const Expr& row, int side) {
  return task.builder.b.load(Attention::Ranges,
                             (task.group * task.attention.rows + row) * 2 + side);
}

/// Gives the task its share of the keys that any of its rows sees.
void choose_keys(AttentionTask& task, int64_t rows) {
  constexpr int64_t kKeysStep = 64;
  loop::Builder& b = task.builder.b;
  const Attention& attention = task.attention;
  Expr first = integer(DType::Int32, INT32_MAX);
  Expr last = integer(DType::Int32, 0);
  for (int64_t i = 0; i < std::min(rows, attention.rows.bounds().high); ++i) {
    const Expr row = floor_mod(attention.rows, rows) == 0
                         ? task.first_row + i
                         : min(task.first_row + i, attention.rows - 1);
    first = min(first, bound(task, row, 0));
    last = max(last, bound(task, row, 1));
  }
  const Expr begin = b.let("begin", cast(DType::Index, first));
  const Expr end = b.let("end", cast(DType::Index, last));
  const Expr share =
      ceil_div(ceil_div(max(end - begin, 0), kKeysStep), attention.parts()) * kKeysStep;
  const Expr limit = min(attention.keys, INT32_MAX - kKeysStep);
  task.begin = b.let("begin", clamp(begin + task.part * share, 0, limit));
  task.end = b.let("end", clamp(min(task.begin + share, end), 0, limit));
}

const MatrixInstruction* find_mma(const ScheduleBuilder& builder, const Attention& attention) {
  const DType keys = builder.b.dtype(Attention::Keys);
  const bool is_narrow = is_16_bit_float(keys) && keys == builder.b.dtype(Attention::Values) &&
                         keys == builder.b.dtype(Attention::Queries);
  const std::optional<DType> type = is_narrow ? keys : builder.numerics.precision;
  if (!type || std::max(attention.width, attention.value_width) > kWidestForTensorCores)
    return nullptr;
  return builder.target.find_instruction({*type, *type});
}

}  // namespace

AttentionTask::Row AttentionTask::row(const Expr& i) const {
  loop::Builder& b = builder.b;
  const Expr number = b.let_below("row", min(first_row + i, attention.rows - 1), attention.rows);
  return {number, first_row + i < attention.rows, b.let("first", bound(*this, number, 0)),
          b.let("end", min(bound(*this, number, 1), cast(DType::Int32, end)))};
}

Expr AttentionTask::query(const Expr& row, const Expr& element) const {
  return builder.b.load(Attention::Queries,
                        (group * attention.rows + row) * attention.width + element);
}

Expr AttentionTask::score(const Expr& product, const Row& row, const Expr& key) const {
  const Expr own = cast(DType::Int32, key);
  // What a score loads for a row and a key may exist only if the one sees the other.
  const bool is_ragged = std::ranges::any_of(loads_in(attention.score), [&](const Expr& access) {
    return depends_on(access, attention.row) && depends_on(access, attention.key);
  });
  return (is_ragged ? guarded : select)(
      (row.first <= own) & (own < row.end),
      substitute(attention.score,
                 {attention.product, attention.group, attention.key, attention.row},
                 {product, group, min(key, end - 1), row.number}),
      minus_infinity());
}

Expr AttentionTask::result_position(const Row& row, const Expr& element) const {
  return flatten({group, row.number, part, element}, builder.kernel.primitive->result.shape);
}

AttentionTask::Tile AttentionTask::add_tile(DType type, int64_t rows, int64_t width) const {
  const int64_t stride = ((width * byte_size(type) / loop::kChunkBytes) | 1) * loop::kWordsOfAChunk;
  return {type, width, stride, builder.b.add_staged("tile", rows * stride)};
}

void AttentionTask::for_each_block(int64_t length, const Tile& keys, const Tile& values,
                                   const std::function<void(const Expr&)>& body) const {
  constexpr int64_t kStep = Attention::kWidthStep;
  loop::Builder& b = builder.b;
  const Exprs origins = map(iota(0, 2), [&](int64_t side) {
    return b.let(
               "origin",
               floor_div(cast(DType::Index, b.load(Attention::Origins, group * 2 + side)), kStep)) *
           kStep;
  });
  const auto copy = [&](const Tile& tile, int input, const Expr& start, const Expr& stride,
                        int64_t width, const Expr& first) {
    const int64_t count = loop::kChunkBytes / byte_size(tile.type);
    builder.distribute({length, tile.width / count}, [&](const Exprs& at) {
      const Expr exists = (first + at[0] < end) & (at[1] < width / count);
      const Exprs elements = map(iota(0, count), [&](int64_t i) {
        const Expr stored =
            guarded(exists, b.load(input, start + (first + at[0]) * stride + at[1] * count + i),
                    integer(b.dtype(input), 0));
        return stored.type() == tile.type ? stored : cast(tile.type, cast(DType::Float32, stored));
      });
      start_copy(builder, tile.buffer, at[0] * tile.stride + at[1] * loop::kWordsOfAChunk,
                 elements)();
    });
  };
  b.loop("block", b.let("blocks", ceil_div(max(end - begin, 0), length)), [&](const Expr& block) {
    const Expr first = b.let("first", min(begin + block * length, INT32_MAX - length));
    b.add(loop::Barrier{});
    copy(keys, Attention::Keys, origins[0], attention.key_stride, attention.width, first);
    copy(values, Attention::Values, origins[1], attention.value_stride, attention.value_width,
         first);
    if (builder.target.device->copies_async) {
      b.add(loop::CommitCopies{});
      b.add(loop::AwaitCopies{0});
    }
    b.add(loop::Barrier{});
    body(first);
  });
}

void schedule_attention(ScheduleBuilder& builder) {
  const Attention attention = Attention::of(*builder.kernel.primitive);
  const MatrixInstruction* mma = find_mma(builder, attention);
  int64_t rows = mma != nullptr ? kRowsForTensorCores : 32;
  while (mma == nullptr &&
         bytes_to_attend_in_float32(attention, rows) > builder.target.device->shared_bytes)
    rows /= 2;
  const int threads = mma != nullptr ? kThreadsForTensorCores
                                     : static_cast<int>(std::min<int64_t>(rows * rows, 128));
  builder.groups({attention.groups, ceil_div(attention.rows, rows), attention.parts()}, threads,
                 [&](const Exprs& point) {
                   AttentionTask task{builder, attention, point[0], point[1] * rows, point[2]};
                   choose_keys(task, rows);
                   mma != nullptr ? attend_on_tensor_cores(task, *mma)
                                  : attend_in_float32(task, rows);
                 });
}

}  // namespace tenon::gpu
