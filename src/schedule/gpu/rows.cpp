// The GPU's rows template: a subgroup takes each row through all of a stage's nests, and joins its
// totals by a tree reduction in shared memory.
//
//   parallel for each row                         # a subgroup
//     for each nest, in order
//       if it is a map
//         distribute its points over the threads: store
//       else, for each of its results
//         distribute the terms over the threads: total = reduce(total, term)
//         join the threads' totals in a tree
//         the first thread stores epilogue(total)

#include <bit>
#include <map>

#include "schedule/gpu/templates.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

using Space = loop::Buffer::Space;

/// Emits one reduction. Its result is valid in the subgroup's first thread.
Expr reduce_together(ScheduleBuilder& builder, const Subgroup& subgroup, const Nest& nest,
                     const Substitution& at, int totals) {
  loop::Builder& b = builder.b;
  const Expr& own = builder.thread;
  const int total = builder.add_total(nest);
  builder.distribute(subgroup, extents_of(nest.reduce_axes), [&](const Exprs& point) {
    builder.accumulate_into(total, nest, with(at, nest.reduce_axes, point));
  });
  b.store(totals, own, b.load(total, 0));
  // A tree of four ways needs half the barriers of a binary one.
  for (int count = subgroup.size; count > 1;) {
    const int ways = std::min(count, 4);
    count /= ways;
    b.when(subgroup.lane < count, [&] {
      Expr joined = b.load(totals, own);
      for (int way = 1; way < ways; ++way)
        joined = binary(operation_of(nest.reducer), joined, b.load(totals, own + way * count));
      b.store(totals, own, joined);
    });
  }
  return b.load(totals, own);
}

}  // namespace

void emit_rows(ScheduleBuilder& builder, Stage stage, int lanes, const Expr& first,
               const Expr& end) {
  loop::Builder& b = builder.b;
  const int subgroups = builder.threads / lanes;
  const Expr number = floor_div(builder.thread, lanes);
  const Subgroup subgroup{floor_mod(builder.thread, lanes), lanes, first + number < end};
  const Substitution row{
      {stage.row, b.let_below("row", min(first + number, end - 1), stage.row.extent())}};
  for (int buffer = 0; buffer < std::ssize(builder.kernel.buffers); ++buffer) {
    const KernelBuffer& local = builder.kernel.buffers[buffer];
    if (local.role != KernelBuffer::Role::Local) continue;
    const int own = b.add_buffer("local", local.dtype, local.size * subgroups,
                                 local.size == 1 ? Space::Shared : Space::Scratch);
    relocate(stage, buffer, own, number * local.size);
  }
  std::map<DType, int> totals;
  for (const Nest& nest : stage.nests) {
    if (!nest.is_reduction()) {
      builder.distribute(subgroup, extents_of(nest.axes), [&](const Exprs& point) {
        builder.write(nest, with(row, nest.axes, point));
      });
      continue;
    }
    const DType type = nest.term.type();
    if (!totals.contains(type))
      totals[type] = b.add_buffer("totals", type, builder.threads, Space::Shared);
    b.loops(nest.axes, [&](const Exprs& point) {
      const Substitution at = with(row, nest.axes, point);
      const Expr result = reduce_together(builder, subgroup, nest, at, totals.at(type));
      b.when(subgroup.has_work & equal(subgroup.lane, 0),
             [&] { builder.write(nest, with(at, {nest.reduced}, {result})); });
    });
  }
}

void schedule_rows(ScheduleBuilder& builder, const Stage& stage) {
  constexpr int64_t kTermsOfAThread = 8;
  constexpr int64_t kFewestLanes = 4;
  constexpr int64_t kUsualGroup = 128;
  int64_t longest = 1;
  for (const Nest& nest : stage.nests)
    longest = std::max(longest, estimate_size(product(extents_of(nest.reduce_axes))));
  const Expr& rows = stage.row.extent();
  const int64_t most = builder.target.device->group_threads;
  // A kernel with very few rows and a symbolic size may get very long ones.
  const bool is_open = rows.bounds().high < kFewestLanes && !builder.kernel.symbols().empty();
  const auto preferred = std::bit_ceil<uint64_t>(
      is_open ? most : std::clamp(longest / kTermsOfAThread, kFewestLanes, most));
  const auto lanes = static_cast<int>(builder.decider.choose(
      "lanes", static_cast<int64_t>(preferred), {4, 8, 16, 32, 64, 128, 256}));
  const int threads = static_cast<int>(std::max<int64_t>(lanes, kUsualGroup));
  const int subgroups = threads / lanes;
  builder.groups({ceil_div(rows, subgroups)}, threads, [&](const Exprs& group) {
    emit_rows(builder, stage, lanes, group[0] * subgroups, rows);
  });
}

}  // namespace tenon::gpu
