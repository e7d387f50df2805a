// The GPU's templates for the primitives, which `graph/primitive.h` defines.
//
//   scan      a group for each row                  # reduce, then scan
//               each thread reduces a piece, combines the totals before it, and scans its piece
//   scatter   a thread for each column of each band of rows
//               copy the band; for each update, apply it if its target is in the band
//   sort      a group for each row                  # Batcher's bitonic sort
//               for each level and step: distribute the pairs, and compare and swap
//   suppress  a group for each row                  # greedy non-maximum suppression
//               for each candidate: if it is kept, the threads strike out those that it suppresses
//   update    a thread for each element or, if rows may have one target, for each column

#include "schedule/primitives.h"
#include "schedule/gpu/templates.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

using Space = loop::Buffer::Space;

void schedule_scan(ScheduleBuilder& builder) {
  using namespace scan_buffers;
  constexpr int64_t kShortestPiece = 16;
  loop::Builder& b = builder.b;
  const Primitive& scan = *builder.kernel.primitive;
  const Expr& length = scan.sizes[1];
  const Expr& width = scan.sizes[2];
  const DType type = scan.operands[0].type();
  const int threads = builder.decide_threads(estimate_size(length) / kShortestPiece);
  builder.groups({scan.sizes[0], width}, threads, [&](const Exprs& row) {
    const Expr size = b.let("size", max(ceil_div(length, threads), kShortestPiece));
    const Expr start = b.let("start", row[0] * length + builder.thread * size);
    const auto position = [&](const Expr& i) { return (start + i) * width + row[1]; };
    const Expr count = b.let("count", clamp(length - builder.thread * size, 0, size));
    const int running = b.add_buffer("running", type, 1, Space::Stack);
    const int totals = b.add_buffer("totals", type, threads, Space::Shared);
    const auto add = [&](const Expr& is_first, const Expr& next) {
      b.store(running, 0, select(is_first, next, combined(scan, {b.load(running, 0), next})));
    };
    b.loop("i", count,
           [&](const Expr& i) { add(equal(i, 0), scanned_element(builder, position(i))); });
    b.store(totals, builder.thread, b.load(running, 0));
    b.when(count > 0, [&] {
      b.loop("piece", builder.thread,
             [&](const Expr& piece) { add(equal(piece, 0), b.load(totals, piece)); });
      b.loop("i", count, [&](const Expr& i) {
        add(equal(i + builder.thread, 0), scanned_element(builder, position(i)));
        b.store(kResult, position(i), cast(scan.result.dtype, b.load(running, 0)));
      });
    });
  });
}

void schedule_scatter(ScheduleBuilder& builder) {
  using namespace scatter_buffers;
  constexpr int64_t kEnoughThreads = 4096;
  constexpr int64_t kTallestBand = 4096;
  loop::Builder& b = builder.b;
  const Primitive& scatter = *builder.kernel.primitive;
  const Expr& rows = scatter.result.shape[0];
  const Expr& width = scatter.result.shape[1];
  const Expr height = clamp(floor_div(rows * width, kEnoughThreads), 1, kTallestBand);
  builder.thread_per_point({ceil_div(rows, height), width}, [&](const Exprs& own) {
    const Expr begin = b.let("begin", own[0] * height);
    const Expr count = b.let("count", clamp(rows - begin, 0, height));
    b.loop("row", count, [&](const Expr& row) {
      const Expr position = (begin + row) * width + own[1];
      b.store(kResult, position, b.load(kBase, position));
    });
    apply_updates(builder, begin, begin + count, [&](const auto& body) { body(own[1]); });
  });
}

/// Sorts the row's positions. Every comparison puts the lesser key first, so the positions beyond
/// the row's end, which count as the greatest, need not exist.
void schedule_sort(ScheduleBuilder& builder) {
  using namespace sort_buffers;
  constexpr int kMostLevels = 40;
  loop::Builder& b = builder.b;
  const Shape& shape = builder.kernel.shapes[kInput];
  const Expr& length = shape.back();
  const Expr rows = product(take(shape, shape.size() - 1));
  const Expr& wanted = builder.kernel.primitive->result.shape.back();
  const auto power = [](const Expr& exponent) {
    return clamp(binary(Kind::ShiftLeft, 1, exponent), 1, kLargestSize);
  };
  builder.groups({rows}, builder.decide_threads(estimate_size(length) / 2), [&](const Exprs& row) {
    const int origins = b.add_buffer("origins", DType::Int64, length, Space::Scratch);
    builder.distribute({length},
                       [&](const Exprs& i) { b.store(origins, i[0], cast(DType::Int64, i[0])); });
    const auto compare = [&](const Expr& low, const Expr& high) {
      const Expr first = b.let("first", b.load(origins, low));
      const Expr second = b.let("second", b.load(origins, high));
      const auto key = [&](const Expr& origin) {
        return sort_key_at(builder, row[0] * length + cast(DType::Index, origin));
      };
      b.when((key(second) < key(first)) | (equal(key(second), key(first)) & (second < first)), [&] {
        b.store(origins, low, second);
        b.store(origins, high, first);
      });
    };
    Expr levels = 0;
    for (int level = 0; level < kMostLevels; ++level)
      levels = levels + select((int64_t{1} << level) < length, 1, 0);
    b.loop("level", b.let("levels", levels), [&](const Expr& level) {
      b.loop("step", level + 1, [&](const Expr& step) {
        const Expr half = b.let("half", power(level - step));
        builder.distribute(
            {b.let("pairs", clamp(ceil_div(length, 2 * half) * half, 0, kLargestSize))},
            [&](const Exprs& pair) {
              const Expr offset = floor_mod(pair[0], half);
              const Expr low = b.let("low", 2 * pair[0] - offset);
              // The first step of a level compares a run with the next one reversed.
              const Expr high =
                  b.let("high", low + select(equal(step, 0), 2 * (half - offset) - 1, half));
              b.when(high < length, [&] { compare(low, high); });
            });
      });
    });
    builder.distribute({wanted}, [&](const Exprs& i) {
      b.store(kResult, row[0] * wanted + i[0], b.load(origins, i[0]));
    });
  });
}

void schedule_suppress(ScheduleBuilder& builder) {
  using namespace suppress_buffers;
  loop::Builder& b = builder.b;
  const Primitive& suppress = *builder.kernel.primitive;
  const Shape rows = take(suppress.result.shape, 2);
  const Expr& length = suppress.result.shape[2];
  builder.groups(rows, builder.decide_threads(estimate_size(length)), [&](const Exprs& row) {
    const Expr start = flatten(row, rows) * length;
    const auto item_at = [&](const Expr& i) { return read_item(builder, row[0], start + i); };
    const Expr candidates = read_item_count(builder, kCandidates, flatten(row, rows));
    const Expr quota = read_item_count(builder, kQuota, 0);
    const int kept = b.add_buffer("kept", DType::Int64, 1, Space::Stack);
    const int alive = b.add_buffer("alive", DType::Bool, length, Space::Scratch);
    b.store(kept, 0, integer(DType::Int64, 0));
    builder.distribute({length}, [&](const Exprs& i) {
      b.store(alive, i[0], boolean(true));
      b.when(i[0] >= candidates, [&] { b.store(kResult, start + i[0], boolean(false)); });
    });
    b.loop("item", candidates, [&](const Expr& item) {
      const Expr is_kept =
          b.let("is_kept", b.load(alive, item) & (cast(DType::Index, b.load(kept, 0)) < quota));
      b.store(kept, 0, b.load(kept, 0) + cast(DType::Int64, is_kept));
      b.when(equal(builder.thread, 0), [&] { b.store(kResult, start + item, is_kept); });
      b.when(is_kept, [&] {
        const Exprs own = item_at(item);
        builder.distribute({b.let("later", max(candidates - item - 1, 0))},
                           [&](const Exprs& later) {
                             const Expr other = item + 1 + later[0];
                             b.when(combined(suppress, concat(own, item_at(other))),
                                    [&] { b.store(alive, other, boolean(false)); });
                           });
      });
    });
  });
}

void schedule_update(ScheduleBuilder& builder) {
  using namespace update_buffers;
  loop::Builder& b = builder.b;
  const Kernel& kernel = builder.kernel;
  const Expr& rows = kernel.buffers[kTargets].size;
  const Expr width = product(drop(kernel.shapes[kRows], kernel.shapes[kTargets].size()));
  const auto write = [&](const Expr& row, const Expr& column) {
    const Expr target = b.let("target", cast(DType::Index, b.load(kTargets, row)));
    b.when((0 <= target) & (target <= kernel.buffers[kStore].size - width),
           [&] { b.store(kResult, target + column, b.load(kRows, row * width + column)); });
  };
  if (kernel.primitive->sizes[0] == 1)
    return builder.thread_per_point({rows, width}, [&](const Exprs& at) { write(at[0], at[1]); });
  builder.thread_per_point({width}, [&](const Exprs& at) {
    b.loop("row", rows, [&](const Expr& row) { write(row, at[0]); });
  });
}

}  // namespace

void schedule_primitive(ScheduleBuilder& builder) {
  switch (builder.kernel.primitive->algorithm) {
    case Primitive::Algorithm::Scan: schedule_scan(builder); break;
    case Primitive::Algorithm::Scatter: schedule_scatter(builder); break;
    case Primitive::Algorithm::Sort: schedule_sort(builder); break;
    case Primitive::Algorithm::Suppress: schedule_suppress(builder); break;
    case Primitive::Algorithm::Update: schedule_update(builder); break;
    case Primitive::Algorithm::Attend: schedule_attention(builder); break;
  }
}

}  // namespace tenon::gpu
