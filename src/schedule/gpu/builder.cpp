#include <bit>

#include "loop/barriers.h"
#include "loop/words.h"
#include "schedule/gpu/templates.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::gpu {

using Space = loop::Buffer::Space;

int ScheduleBuilder::decide_threads(int64_t wanted) {
  constexpr int64_t kFewest = 32;
  const int64_t most = target.device->group_threads;
  const auto preferred = std::bit_ceil<uint64_t>(std::clamp(wanted, kFewest, most));
  const Integers choices =
      filter(Integers{32, 64, 128, 256}, [&](int64_t one) { return one <= most; });
  return static_cast<int>(decider.choose("threads", static_cast<int64_t>(preferred), choices));
}

void ScheduleBuilder::groups(const Exprs& extents, int count,
                             const std::function<void(const Exprs&)>& body) {
  if (only_decides) return;
  thread = b.threads(threads = count);
  body(b.tasks(extents));
}

void ScheduleBuilder::distribute(const Exprs& extents,
                                 const std::function<void(const Exprs&)>& body) {
  distribute({thread, threads}, extents, body);
}

void ScheduleBuilder::distribute(const Subgroup& subgroup, const Exprs& extents,
                                 const std::function<void(const Exprs&)>& body) {
  const Expr count = product(extents);
  b.loop("iteration", ceil_div(count, subgroup.size), [&](const Expr& iteration) {
    const Expr position = iteration * subgroup.size + subgroup.lane;
    b.when(subgroup.has_work & (position < count), [&] { body(locate(b, position, extents)); });
  });
}

void ScheduleBuilder::thread_per_point(const Exprs& extents,
                                       const std::function<void(const Exprs&)>& body) {
  const Expr count = product(extents);
  const int size = decide_threads(count.bounds().high);
  groups({ceil_div(count, size)}, size, [&](const Exprs& group) {
    const Expr position = group[0] * size + thread;
    b.when(position < count, [&] { body(locate(b, position, extents)); });
  });
}

int ScheduleBuilder::add_totals(Reducer reducer, DType type, int64_t count) {
  const int totals = b.add_buffer("totals", type, count, Space::Stack);
  for (int64_t i = 0; i < count; ++i) b.store(totals, i, identity(reducer, type));
  return totals;
}

Expr ScheduleBuilder::join_by_shuffles(int count, Reducer reducer, Expr value) {
  for (int mask = count / 2; mask > 0; mask /= 2)
    value = b.let("joined", binary(operation_of(reducer), value, b.shuffle(value, mask)));
  return value;
}

/// Joins the values of every `stride`th thread.
Expr ScheduleBuilder::join_in_shared_memory(const Subgroup& subgroup, int stride, Reducer reducer,
                                            const Expr& value) {
  if (subgroup.size <= stride) return value;
  const auto [entry, is_new] = exchanges_.try_emplace(value.type());
  if (is_new) entry->second = b.add_buffer("exchange", value.type(), threads, Space::Shared);
  const int exchange = entry->second;
  b.store(exchange, thread, value);
  // A tree of four ways needs half the barriers of a binary one.
  for (int count = subgroup.size; count > stride;) {
    const int ways = std::min(count / stride, 4);
    count /= ways;
    b.when(subgroup.lane < count, [&] {
      Expr joined = b.load(exchange, thread);
      for (int way = 1; way < ways; ++way)
        joined = binary(operation_of(reducer), joined, b.load(exchange, thread + way * count));
      b.store(exchange, thread, joined);
    });
  }
  return b.let("joined", b.load(exchange, thread));
}

Expr ScheduleBuilder::join_totals(const Subgroup& subgroup, Reducer reducer, const Expr& value) {
  if (!loop::fits_words(value.type()) || byte_size(value.type()) < loop::kWordBytes)
    return join_in_shared_memory(subgroup, 1, reducer, value);
  if (const int width = std::min(target.device->shuffle_width, subgroup.size); width > 0)
    return join_in_shared_memory(subgroup, width, reducer, join_by_shuffles(width, reducer, value));
  const int result = b.add_buffer("joined", value.type(), 1, Space::Stack);
  b.when(
      subgroup.size <= loop::shuffle_width(),
      [&] { b.store(result, 0, join_by_shuffles(subgroup.size, reducer, value)); },
      [&] { b.store(result, 0, join_in_shared_memory(subgroup, 1, reducer, value)); });
  return b.load(result, 0);
}

Exprs locate(loop::Builder& b, const Expr& position, const Exprs& extents) {
  Exprs point = unflatten(b.let_below("position", position, product(extents)), extents);
  for (size_t i = 0; i < point.size(); ++i) point[i] = b.let_below("at", point[i], extents[i]);
  return point;
}

void relocate(Stage& stage, int from, int to, const Expr& offset) {
  const auto moved = [&](const Expr& access) {
    return access.source() == from ? load(access.type(), to, {access.operand(0) + offset}) : access;
  };
  for (Nest& nest : stage.nests) {
    nest.transform([&](const Expr& expr) { return rewrite_loads(expr, moved); });
    for (Write& write : nest.writes) {
      if (write.buffer == from) write = {to, write.position + offset, write.value};
    }
  }
}

void synchronize(loop::Function& function, const Device& gpu) {
  const int64_t threads = function.thread.extent().bounds().high;
  const int64_t bytes = function.bytes_in(Space::Shared);
  if (threads > gpu.group_threads || bytes > gpu.shared_bytes) {
    unsupported("a kernel needs {} threads and {} bytes of shared memory, but may have {} and {}",
                threads, bytes, gpu.group_threads, gpu.shared_bytes);
  }
  place_barriers(function);
  verify_no_races(function);
}

}  // namespace tenon::gpu
