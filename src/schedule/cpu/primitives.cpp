// The CPU's templates for the primitives, which `graph/primitive.h` defines.
//
//   scan      parallel for each row: one sequential pass
//   scatter   parallel for each band of rows
//               copy the band; for each update, apply it if its target is in the band
//   sort      parallel for each row
//               drop the keys that cannot be among the first k; bottom-up merge sort
//   suppress  parallel for each row                 # greedy non-maximum suppression
//               for each candidate: keep it unless a kept item suppresses it
//   update    for each row: copy it to its target in the store
//
// Attention has a file of its own.

#include "schedule/primitives.h"
#include "schedule/cpu/templates.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

using Space = loop::Buffer::Space;

/// A mutable index in the generated code.
class Counter {
 public:
  Counter(loop::Builder& b, std::string name, const Expr& initial)
      : b_(b), name_(std::move(name)), buffer_(b.add_buffer(name_, DType::Int64, 1, Space::Stack)) {
    set(initial);
  }

  Expr get() const { return b_.let(name_, cast(DType::Index, b_.load(buffer_, 0))); }
  void set(const Expr& value) const { b_.store(buffer_, 0, cast(DType::Int64, value)); }

 private:
  loop::Builder& b_;
  std::string name_;
  int buffer_;
};

void for_each_in_vectors(loop::Builder& b, const Expr& extent, int width,
                         const loop::Builder::CountedBody& body) {
  b.vector_loop(extent, width, 1,
                [&](const Expr& start, int, const Expr& lane) { body(start + lane); });
}

void schedule_scan(ScheduleBuilder& builder) {
  using namespace scan_buffers;
  loop::Builder& b = builder.b;
  const Primitive& scan = *builder.kernel.primitive;
  const Expr& length = scan.result.shape[1];
  const Expr start = b.tasks({scan.result.shape[0]})[0] * length;
  const int running = b.add_buffer("running", scan.result.dtype, 1, Space::Stack);
  const auto emit = [&](const Expr& position, const Expr& value) {
    b.store(running, 0, value);
    b.store(kResult, position, b.load(running, 0));
  };
  b.when(length > 0, [&] {
    emit(start, b.load(kInput, start));
    b.loop("i", length - 1, [&](const Expr& previous) {
      const Expr position = start + previous + 1;
      emit(position, combined(scan, {b.load(running, 0), b.load(kInput, position)}));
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
  const Expr bands = max(min(worthwhile, rows), 1);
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

/// The least power of two that reaches `size`, as an exponent.
Expr ceil_log2(const Expr& size) {
  constexpr int kFractionBits = 52;
  constexpr int kBias = 1023;
  const Expr bits = bitcast(DType::Int64, cast(DType::Float64, max(2 * size - 1, 1)));
  return cast(DType::Index, binary(Kind::ShiftRight, bits, kFractionBits) - kBias);
}

/// Copies to the front of `keys` and `origins` the keys that may be among the row's k least, and
/// returns their number. The row is cut into k interleaved subsets, and no key above the greatest
/// of their minima can be wanted. That leaves about k log k keys.
Expr keep_contenders(ScheduleBuilder& builder, const std::function<Expr(const Expr&)>& key,
                     int keys, int origins) {
  loop::Builder& b = builder.b;
  const Expr& length = builder.kernel.shapes[sort_buffers::kKeys][1];
  const Expr& wanted = builder.kernel.primitive->result.shape[1];
  const int lanes = builder.width_for(DType::Int64);
  for_each_in_vectors(b, min(wanted, length), lanes, [&](const Expr& i) {
    b.store(keys, i, key(i));
    b.store(origins, i, cast(DType::Int64, i));
  });
  if (wanted == length) return length;
  b.loop("pass", b.let("passes", floor_div(length, max(wanted, 1)) - 1), [&](const Expr& pass) {
    for_each_in_vectors(b, wanted, lanes, [&](const Expr& i) {
      b.store(keys, i, min(b.load(keys, i), key((pass + 1) * wanted + i)));
    });
  });
  const int greatest = b.add_buffer("greatest", DType::Int64, 1, Space::Stack);
  b.store(greatest, 0, identity(Reducer::Max, DType::Int64));
  b.loop("subset", min(wanted, length),
         [&](const Expr& i) { b.store(greatest, 0, max(b.load(greatest, 0), b.load(keys, i))); });

  const Expr limit = b.let("limit", b.load(greatest, 0));
  const Counter kept(b, "kept", 0);
  const Counter ties(b, "ties", 0);
  b.loop("i", length, [&](const Expr& i) {
    const Expr place = kept.get();
    const Expr tied = ties.get();
    b.store(keys, place, key(i));
    b.store(origins, place, cast(DType::Int64, i));
    const Expr is_tie = equal(key(i), limit);
    kept.set(place + cast(DType::Index, (key(i) < limit) | (is_tie & (tied < wanted))));
    ties.set(tied + cast(DType::Index, is_tie));
  });
  return b.let("length", clamp(kept.get(), 0, kLargestSize));
}

/// Merges between the two halves of scratch memory. A merge stops at the length of the result.
void schedule_sort(ScheduleBuilder& builder) {
  using namespace sort_buffers;
  loop::Builder& b = builder.b;
  const Shape& shape = builder.kernel.shapes[kKeys];
  const Expr& wanted = builder.kernel.primitive->result.shape[1];
  const Expr row = b.tasks({shape[0]})[0];
  const int lanes = builder.width_for(DType::Int64);
  // A merge has no branches, so it looks one element past a run that is used up.
  const Expr half = shape[1] + 1;
  const int keys = b.add_buffer("keys", DType::Int64, 2 * half, Space::Scratch);
  const int origins = b.add_buffer("origins", DType::Int64, 2 * half, Space::Scratch);
  const Expr length = keep_contenders(
      builder, [&](const Expr& i) { return b.load(kKeys, row * shape[1] + i); }, keys, origins);

  const auto merge = [&](const Expr& from, const Expr& to, const Expr& begin, const Expr& run) {
    const Expr middle = b.let("middle", from + min(begin + run, length));
    const Expr count = b.let("count", min(2 * run, length - begin));
    const Counter next_left(b, "left", from + begin);
    const Counter next_right(b, "right", middle);
    b.loop("i", b.let("steps", min(count, wanted)), [&](const Expr& step) {
      const Expr left = next_left.get();
      const Expr right = next_right.get();
      const Expr in_order = b.load(keys, left) <= b.load(keys, right);
      const Expr is_left = (right >= from + begin + count) | ((left < middle) & in_order);
      const Expr advance = b.let("advance", cast(DType::Index, is_left));
      const Expr source = b.let("source", right + advance * (left - right));
      for (const int buffer : {keys, origins})
        b.store(buffer, to + begin + step, b.load(buffer, source));
      next_left.set(left + advance);
      next_right.set(right + 1 - advance);
    });
  };

  const Expr levels = b.let("levels", ceil_log2(length));
  b.loop("level", levels, [&](const Expr& level) {
    const Expr run = b.let("run", clamp(binary(Kind::ShiftLeft, 1, level), 1, kLargestSize));
    const Expr from = b.let("from", floor_mod(level, 2) * half);
    b.loop("pair", b.let("pairs", ceil_div(length, 2 * run)), [&](const Expr& pair) {
      merge(from, half - from, b.let("begin", 2 * run * pair), run);
    });
  });
  for_each_in_vectors(b, wanted, lanes, [&](const Expr& i) {
    b.store(kResult, row * wanted + i, b.load(origins, floor_mod(levels, 2) * half + i));
  });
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
  const Expr& length = suppress.result.shape[1];
  const Integers fields = iota(0, std::ssize(suppress.operands) / 2);
  const DType type = builder.kernel.buffers[kItems].dtype;
  const int lanes = builder.width_for(type);
  const Expr row = b.tasks({suppress.result.shape[0]})[0];
  const int kept = b.add_buffer("kept", type, fields.size() * length, Space::Scratch);

  for_each_in_vectors(b, length, lanes,
                      [&](const Expr& i) { b.store(kResult, row * length + i, boolean(false)); });
  const Expr quota = read_item_count(builder, kQuota, row);
  const Counter kept_count(b, "kept_count", 0);
  b.loop("item", read_item_count(builder, kCandidates, row), [&](const Expr& item) {
    const Expr count = kept_count.get();
    const Expr position = row * length + item;
    b.when(count < quota, [&] {
      const Exprs candidate = map(fields, [&](int64_t field) {
        return b.let("field", b.load(kItems, position * fields.size() + field));
      });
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
