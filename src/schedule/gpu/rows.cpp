// The GPU's rows template: a subgroup takes each row through all of a stage's nests.
//
//   parallel for each row                         # a subgroup
//     for each nest, in order
//       if it is a map
//         distribute runs of its points over the threads: store
//       else, for each of its results
//         distribute runs of the terms over the threads: total = reduce(total, term)
//         join the threads' totals, by shuffles or in shared memory
//         the first thread stores epilogue(total)

#include <bit>

#include "schedule/gpu/templates.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

using Space = loop::Buffer::Space;

/// Distributes runs of the points of `axes`. They are short enough to give each thread one.
void for_each_run(ScheduleBuilder& builder, const Subgroup& subgroup, const Nest& nest,
                  const Exprs& axes, const Substitution& at,
                  const std::function<void(const Run&)>& body) {
  const auto share = std::bit_floor<uint64_t>(
      std::max<int64_t>(estimate_size(product(extents_of(axes))) / subgroup.size, 1));
  const int64_t length = std::min(run_length(nest, axes), static_cast<int64_t>(share));
  builder.distribute(subgroup, extents_in_runs(axes, length),
                     [&](const Exprs& point) { body(run_at(at, axes, point, length)); });
}

void emit_reduction(ScheduleBuilder& builder, const Subgroup& subgroup, const Nest& nest,
                    const Substitution& at) {
  loop::Builder& b = builder.b;
  const Expr term = open_contraction(nest.term);
  const int total = builder.add_totals(nest.reducer, term.type());
  for_each_run(builder, subgroup, nest, nest.reduce_axes, at, [&](const Run& run) {
    for (const Expr& one :
         load_together(b, map(run, [&](const auto& own) { return substitute(term, own); })))
      b.store(total, 0, accumulate(nest.reducer, b.load(total, 0), one));
  });
  const Expr result = builder.join_totals(subgroup, nest.reducer, b.load(total, 0));
  b.when(subgroup.has_work & equal(subgroup.lane, 0),
         [&] { builder.write(nest, with(at, {nest.reduced}, {result})); });
}

/// Each subgroup of `lanes` threads takes one row from `first` on.
void emit_rows(ScheduleBuilder& builder, Stage stage, int lanes, const Expr& first) {
  loop::Builder& b = builder.b;
  const int subgroups = builder.threads / lanes;
  const Expr end = stage.row.extent();
  const Expr number = floor_div(builder.thread, lanes);
  const Subgroup subgroup{floor_mod(builder.thread, lanes), lanes, first + number < end};
  const Substitution row{{stage.row, b.let_below("row", min(first + number, end - 1), end)}};
  for (int buffer = 0; buffer < std::ssize(builder.kernel.buffers); ++buffer) {
    const KernelBuffer& local = builder.kernel.buffers[buffer];
    if (local.role != KernelBuffer::Role::Local) continue;
    const int own = b.add_buffer("local", local.dtype, local.size * subgroups,
                                 local.size == 1 ? Space::Shared : Space::Scratch);
    relocate(stage, buffer, own, number * local.size);
  }
  for (const Nest& nest : stage.nests) {
    if (nest.is_reduction()) {
      b.loops(nest.axes, [&](const Exprs& point) {
        emit_reduction(builder, subgroup, nest, with(row, nest.axes, point));
      });
    } else {
      for_each_run(builder, subgroup, nest, nest.axes, row,
                   [&](const Run& run) { builder.write_run(nest, run); });
    }
  }
}

}  // namespace

void schedule_rows(ScheduleBuilder& builder, const Stage& stage) {
  constexpr int64_t kFewestLanes = 4;
  constexpr int64_t kUsualGroup = 128;
  const Device& gpu = *builder.target.device;
  int64_t longest = 1;
  for (const Nest& nest : stage.nests)
    longest = std::max(longest, estimate_size(product(extents_of(nest.reduce_axes))));
  const Expr& rows = stage.row.extent();
  // Rows that fill the GPU anyway take fewer threads, which spend less on joining their totals.
  const int64_t terms = estimate_size(rows) >= 8 * gpu.enough_groups ? 32 : 8;
  const int64_t most = gpu.group_threads;
  // A kernel with very few rows and a symbolic size may get very long ones.
  const bool is_open = rows.bounds().high < kFewestLanes && !builder.kernel.symbols().empty();
  const auto preferred =
      std::bit_ceil<uint64_t>(is_open ? most : std::clamp(longest / terms, kFewestLanes, most));
  const auto lanes = static_cast<int>(builder.decider.choose(
      "lanes", static_cast<int64_t>(preferred), {4, 8, 16, 32, 64, 128, 256}));
  const int threads = static_cast<int>(std::max<int64_t>(lanes, kUsualGroup));
  const int subgroups = threads / lanes;
  builder.groups({ceil_div(rows, subgroups)}, threads, [&](const Exprs& group) {
    emit_rows(builder, stage, lanes, group[0] * subgroups);
  });
}

}  // namespace tenon::gpu
