// The attention template: FlashAttention (Dao and others, 2022), with the keys of a step of
// decoding split among tasks, as in Flash-Decoding. `graph/attention.h` defines the primitive.
//
//   parallel for each group, block of rows, and part of the keys that those rows see
//     for each block of keys
//       scores  = score(queries * keys), or -inf outside a row's range
//       largest = max(largest, scores)            # the online softmax
//       weights = exp(scores - largest)
//       sums    = sums * exp(old largest - largest) + weights * values
//
// Keys and values are read where they lie, once for all the heads of a group. For a prompt, vectors
// run along the rows (`attention_rows.cpp`). For a few rows they run along the width
// (`attention_width.cpp`). The parts follow from the ranges, and not from the number of threads.

#include "schedule/cpu/attention.h"

#include <numeric>

#include "support/ranges.h"

namespace tenon::cpu {
namespace {

/// The keys that any of the task's rows sees.
std::pair<Expr, Expr> visible_keys(const AttentionTask& task) {
  loop::Builder& b = task.builder.b;
  const int found = b.add_buffer("range", DType::Int32, 2, loop::Buffer::Space::Stack);
  b.store(found, 0, integer(DType::Int32, INT32_MAX));
  b.store(found, 1, integer(DType::Int32, 0));
  b.loop("row", task.rows, [&](const Expr& row) {
    b.store(found, 0, min(b.load(found, 0), task.bound(row, 0)));
    b.store(found, 1, max(b.load(found, 1), task.bound(row, 1)));
  });
  const auto side = [&](int i) { return b.let("key", cast(DType::Index, b.load(found, i))); };
  return {side(0), side(1)};
}

}  // namespace

int AttentionTask::lanes_along_width() const {
  const int64_t common = std::gcd(attention.width, attention.value_width);
  return static_cast<int>(std::gcd(common, builder.width_for(DType::Float32)));
}

Expr AttentionTask::query(const Expr& row, const Expr& element) const {
  return builder.b.load(Attention::Queries,
                        (group * attention.rows + first_row + row) * attention.width + element);
}

Expr AttentionTask::bound(const Expr& row, int side) const {
  return builder.b.load(Attention::Ranges, (group * attention.rows + first_row + row) * 2 + side);
}

Expr AttentionTask::score(const Expr& product, const Expr& row, const Expr& key) const {
  return substitute(attention.score,
                    {attention.product, attention.group, attention.row, attention.key},
                    {product, group, first_row + min(row, rows - 1), key});
}

void AttentionTask::store_result(const Expr& row, const Expr& element, const Expr& value) const {
  const Shape& shape = builder.kernel.primitive->result.shape;
  builder.b.store(static_cast<int>(builder.kernel.buffers.size()) - 1,
                  flatten({group, first_row + row, part, element}, shape), value);
}

void AttentionTask::for_each_block(
    int64_t length, const std::function<void(const Expr&, const Expr&)>& body) const {
  loop::Builder& b = builder.b;
  b.loop("block", b.let("blocks", ceil_div(max(end - begin, 0), length)), [&](const Expr& block) {
    const Expr first = b.let("first", begin + block * length);
    body(first, b.let("count", clamp(end - first, 1, length)));
  });
}

void schedule_attention(ScheduleBuilder& builder) {
  // A shorter part would not repay its task.
  constexpr int64_t kKeysStep = 32;
  loop::Builder& b = builder.b;
  const Attention attention = Attention::of(*builder.kernel.primitive);
  const Expr has_few_rows = attention.rows <= kMostRowsAlongWidth;
  const int64_t block = int64_t{kRowVectors} * builder.width_for(DType::Float32);
  const Expr blocks = select(has_few_rows, 1, ceil_div(attention.rows, block));
  const Exprs point = b.tasks({attention.groups, blocks, attention.parts()});
  const auto view = [&](int buffer, int side) {
    return b.view(buffer, cast(DType::Index, b.load(Attention::Origins, point[0] * 2 + side)));
  };
  const Expr first_row = b.let("first_row", point[1] * block);
  AttentionTask task{.builder = builder,
                     .attention = attention,
                     .group = point[0],
                     .first_row = first_row,
                     .rows = b.let("rows", select(has_few_rows, attention.rows,
                                                  clamp(attention.rows - first_row, 1, block))),
                     .part = point[2],
                     .keys = view(Attention::Keys, 0),
                     .values = view(Attention::Values, 1)};
  const auto [begin, end] = visible_keys(task);
  const Expr steps = ceil_div(max(end - begin, 0), kKeysStep);
  const Expr share = b.let("share", ceil_div(steps, attention.parts()) * kKeysStep);
  task.begin = b.let("begin", begin + task.part * share);
  task.end = b.let("end", min(task.begin + share, end));
  b.when(has_few_rows, [&] { attend_along_width(task); }, [&] { attend_along_rows(task); });
}

}  // namespace tenon::cpu
