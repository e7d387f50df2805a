#include <bit>

#include "loop/barriers.h"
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

int ScheduleBuilder::add_total(const Nest& nest) {
  const int total = b.add_buffer("total", nest.term.type(), 1, Space::Stack);
  b.store(total, 0, identity(nest.reducer, nest.term.type()));
  return total;
}

void ScheduleBuilder::accumulate_into(int total, const Nest& nest, const Substitution& at) {
  b.store(total, 0, accumulate(nest.reducer, b.load(total, 0), substitute(nest.term, at)));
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
