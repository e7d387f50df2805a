// The CPU's templates for the primitives, which `graph/primitive.h` defines.
//
//   scan      parallel for each row, and span of columns: one sequential pass, in vectors
//   scatter   parallel for each band of rows
//               copy the band; for each update, apply it if its target is in the band
//   suppress  parallel for each row                 # greedy non-maximum suppression
//               for each candidate: keep it unless a kept item suppresses it
//   update    for each row: copy it to its target in the store
//
// The sort and attention have files of their own.

#include "schedule/primitives.h"
#include "schedule/cpu/counter.h"
#include "schedule/cpu/templates.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;

void for_each_in_vectors(loop::Builder& b, const Expr& extent, int width,
                         const loop::Builder::CountedBody& body) {
  b.vector_loop(extent, width, 1,
                [&](const Expr& start, int, const Expr& lane) { body(start + lane); });
}

void schedule_scan(ScheduleBuilder& builder) {
  loop::Builder& b = builder.b;
  const Primitive& scan = *builder.kernel.primitive;
  const Expr& length = scan.sizes[1];
  const Expr& width = scan.sizes[2];
  const DType type = scan.operands[0].type();
  const int lanes = builder.width_for(DType::Float32);
  // Long spans read memory best, as long as each thread has one.
  const int64_t longest = int64_t{256} * lanes;
  const int64_t step = longest / 8;
  const Expr span = (width <= step).is_true()
                        ? step
                        : clamp(ceil_div(width, thread_count() * step) * step, step, longest);
  const Exprs task = b.tasks({scan.sizes[0], ceil_div(width, span)});
  const Expr start = task[0] * length * width + task[1] * span;
  const Expr columns = b.let("columns", clamp(width - task[1] * span, 0, span));
  // `for_each_column` gives a column, and its place among the running totals.
  const auto emit_pass = [&](int64_t totals, const auto& for_each_column) {
    const int running = b.add_buffer("running", type, totals, Space::Stack);
    const auto step = [&](const Expr& i, bool is_first) {
      for_each_column([&](const Expr& column, const Expr& slot) {
        const Expr position = start + i * width + column;
        const Expr next = scanned_element(builder, position);
        b.store(running, slot, is_first ? next : combined(scan, {b.load(running, slot), next}));
        b.store(scan_buffers::kResult, position, cast(scan.result.dtype, b.load(running, slot)));
      });
    };
    b.when(length > 0, [&] {
      step(0, true);
      b.loop("i", length - 1, [&](const Expr& previous) { step(previous + 1, false); });
    });
  };
  b.when(
      boolean(lanes == 1) | (width < lanes),
      [&] {
        b.loop("column", columns, [&](const Expr& column) {
          emit_pass(1, [&](const auto& body) { body(column, 0); });
        });
      },
      [&] {
        emit_pass(span.bounds().high, [&](const auto& body) {
          for_each_in_vectors(b, columns, lanes, [&](const Expr& i) { body(i, i); });
        });
      });
}

void schedule_scatter(ScheduleBuilder& builder) {
  using namespace scatter_buffers;
  // A band is large enough to be worth a task, and to outweigh its pass over the targets.
  constexpr int64_t kSmallestBand = 16384;
  constexpr int64_t kElementsPerTarget = 8;
  loop::Builder& b = builder.b;
  const Primitive& scatter = *builder.kernel.primitive;
  const Expr& rows = scatter.result.shape[0];
  const Expr& width = scatter.result.shape[1];
  const Expr& count = builder.kernel.shapes[kTargets][0];
  const int lanes = builder.width_for(scatter.result.dtype);

  const Expr worthwhile = floor_div(rows * width, max(kElementsPerTarget * count, kSmallestBand));
  const Expr bands = clamp(min(worthwhile, rows), 1, thread_count());
  const Expr band = b.tasks({bands})[0];
  const Expr height = b.let("height", ceil_div(rows, bands));
  const Expr begin = b.let("begin", min(band * height, rows));
  const Expr end = b.let("end", min(begin + height, rows));
  for_each_in_vectors(b, b.let("size", max((end - begin) * width, 0)), lanes, [&](const Expr& i) {
    b.store(kResult, begin * width + i, b.load(kBase, begin * width + i));
  });
  apply_updates(builder, begin, end,
                [&](const auto& body) { for_each_in_vectors(b, width, lanes, body); });
}

/// Emits a test of whether `holds` for any position below `extent`, which ends early if it does.
Expr emit_any(loop::Builder& b, const Expr& extent, int lanes,
              const std::function<Expr(const Expr&)>& holds) {
  constexpr int64_t kBlock = 256;
  const int found = b.add_buffer("found", DType::Int32, lanes, Space::Stack);
  const auto note = [&](const Expr& lane, const Expr& flag) {
    b.store(found, lane, b.load(found, lane) | flag);
  };
  b.lanes(lanes, lanes, [&](const Expr& lane) { b.store(found, lane, integer(DType::Int32, 0)); });
  b.loop("block", b.let("blocks", ceil_div(extent, kBlock)), [&](const Expr& block) {
    b.when(equal(b.load(found, 0), 0), [&] {
      const Expr count = b.let("count", clamp(extent - block * kBlock, 0, kBlock));
      b.vector_loop(count, lanes, 1, [&](const Expr& start, int, const Expr& lane) {
        note(lane, cast(DType::Int32, holds(block * kBlock + start + lane)));
      });
      for (int half = lanes / 2; half > 0; half /= 2)
        b.lanes(lanes, half, [&](const Expr& lane) { note(lane, b.load(found, lane + half)); });
    });
  });
  return !equal(b.load(found, 0), 0);
}

/// Each field of the kept items lies in an array of its own, so that a candidate is tested against
/// a vector of them at a time.
void schedule_suppress(ScheduleBuilder& builder) {
  using namespace suppress_buffers;
  loop::Builder& b = builder.b;
  const Primitive& suppress = *builder.kernel.primitive;
  const Shape& shape = suppress.result.shape;
  const Expr& length = shape[2];
  const Integers fields = iota(0, std::ssize(suppress.operands) / 2);
  const DType type = builder.kernel.buffers[kItems].dtype;
  const int lanes = builder.width_for(type);
  const Exprs task = b.tasks(take(shape, 2));
  const Expr row = flatten(task, take(shape, 2));
  const int kept = b.add_buffer("kept", type, fields.size() * length, Space::Scratch);

  b.overlapping_loop(length, lanes, 1,
                     [&](const Expr& i) { b.store(kResult, row * length + i, boolean(false)); });
  const Expr quota = read_item_count(builder, kQuota, 0);
  const Counter kept_count(b, "kept_count", 0);
  b.loop("item", read_item_count(builder, kCandidates, row), [&](const Expr& item) {
    const Expr count = kept_count.get();
    const Expr position = row * length + item;
    b.when(count < quota, [&] {
      const Exprs candidate = read_item(builder, task[0], position);
      const Expr is_suppressed = emit_any(b, count, lanes, [&](const Expr& other) {
        const auto read = [&](int64_t field) { return b.load(kept, field * length + other); };
        return combined(suppress, concat(map(fields, read), candidate));
      });
      b.when(!is_suppressed, [&] {
        for (const int64_t field : fields) b.store(kept, field * length + count, candidate[field]);
        b.store(kResult, position, boolean(true));
        kept_count.set(count + 1);
      });
    });
  });
}

void schedule_update(ScheduleBuilder& builder) {
  using namespace update_buffers;
  loop::Builder& b = builder.b;
  const std::vector<KernelBuffer>& buffers = builder.kernel.buffers;
  const std::vector<Shape>& shapes = builder.kernel.shapes;
  const Expr width = product(drop(shapes[kRows], shapes[kTargets].size()));
  b.tasks({1});
  b.loop("row", buffers[kTargets].size, [&](const Expr& row) {
    const Expr target = b.let("target", cast(DType::Index, b.load(kTargets, row)));
    b.when((0 <= target) & (target <= buffers[kStore].size - width), [&] {
      for_each_in_vectors(b, width, builder.width_for(b.dtype(kRows)), [&](const Expr& element) {
        b.store(kResult, target + element, b.load(kRows, row * width + element));
      });
    });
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

}  // namespace tenon::cpu
