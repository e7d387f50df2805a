// The template for a reduction down the columns of long rows that are each read once, as in a sum
// over a batch, or a vector times a matrix that is an input. Totals in registers would make it read
// a few cache lines from each row, which prefetchers cannot follow. So the totals stay in memory.
//
//   parallel for each point of the outer axes, and span of columns
//     for each block of rows                        # for blocked summation
//       for each few rows
//         for each vector of the span
//           partial[vector] = reduce(partial[vector], the terms of those rows)
//       totals = reduce(totals, partial)
//     store epilogue(totals)

#include "schedule/cpu/templates.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

constexpr int64_t kRowsAtOnce = 4;

bool is_sweep(const ScheduleBuilder& builder, const Nest& nest) {
  constexpr int64_t kMostColumnsInRegisters = 128;
  constexpr int64_t kFewestRows = 32;
  if (builder.part || builder.target.emits_c() || nest.reduce_axes.empty() || nest.axes.empty())
    return false;
  const Expr& column = nest.axes.back();
  if (column.extent().bounds().high <= kMostColumnsInRegisters ||
      nest.reduce_axes.back().extent().bounds().high < kFewestRows)
    return false;
  const Exprs streams =
      filter(loads_in(nest.term), [&](const Expr& access) { return depends_on(access, column); });
  const auto is_read_once = [&](const Expr& access) {
    const auto stride = stride_along(access.operand(0), nest.reduce_axes.back());
    return stride_along(access.operand(0), column) == Expr(1) && stride &&
           (*stride >= column.extent()).is_true() &&
           std::ranges::all_of(nest.axes, [&](const Expr& one) { return depends_on(access, one); });
  };
  return !streams.empty() && std::ranges::all_of(streams, is_read_once);
}

}  // namespace

bool try_sweeping(ScheduleBuilder& builder, const Nest& nest) {
  if (!is_sweep(builder, nest)) return false;
  loop::Builder& b = builder.b;
  const int64_t span = builder.decider.choose("task_columns", 1024, {256, 512, 1024, 2048});
  const DType type = nest.term.type();
  const int width = builder.width_for(type);
  const Expr term = open_contraction(nest.term);
  const Expr& column = nest.axes.back();
  const Expr& row = nest.reduce_axes.back();
  const Exprs outer = take(nest.axes, nest.axes.size() - 1);
  const Exprs outer_rows = take(nest.reduce_axes, nest.reduce_axes.size() - 1);
  const Expr spans = ceil_div(column.extent(), span);
  builder.tasks(concat(extents_of(outer), {spans}), [&](const Exprs& task) {
    const Substitution in_task = with({}, outer, take(task, outer.size()));
    const Expr first = task.back() * span;
    const Expr count = b.let("columns", clamp(column.extent() - first, 0, span));
    const auto update = [&](int buffer, const std::function<Expr(const Expr& i)>& next) {
      b.vector_loop(count, width, 1, [&](const Expr& start, int, const Expr& lane) {
        b.store(buffer, start + lane, next(start + lane));
      });
    };
    const auto new_totals = [&] {
      const int buffer = b.add_buffer("totals", type, span, loop::Buffer::Space::Stack);
      update(buffer, [&](const Expr&) { return identity(nest.reducer, type); });
      return buffer;
    };
    const int totals = new_totals();
    const Expr blocks = axis("block", ceil_div(row.extent(), kSumBlockTerms));
    b.loops(concat(outer_rows, {blocks}), [&](const Exprs& point) {
      const Substitution at = with(in_task, outer_rows, point);
      const Expr begin = point.back() * kSumBlockTerms;
      const Expr rows = b.let("rows", clamp(row.extent() - begin, 0, kSumBlockTerms));
      const int partial = new_totals();
      const auto add_rows = [&](const Expr& from, int64_t together) {
        update(partial, [&](const Expr& i) {
          Expr total = b.load(partial, i);
          for (int64_t own = 0; own < together; ++own) {
            const Substitution here = with(at, {row, column}, {begin + from + own, first + i});
            total = accumulate(nest.reducer, total, substitute(term, here));
          }
          return total;
        });
      };
      const Expr whole = floor_div(rows, kRowsAtOnce);
      b.loop("row", whole, [&](const Expr& i) { add_rows(i * kRowsAtOnce, kRowsAtOnce); });
      b.loop("row", floor_mod(rows, kRowsAtOnce),
             [&](const Expr& i) { add_rows(whole * kRowsAtOnce + i, 1); });
      update(totals, [&](const Expr& i) {
        return binary(operation_of(nest.reducer), b.load(totals, i), b.load(partial, i));
      });
    });
    builder.write_contiguous(nest, count, [&](const Expr& i) {
      return with(in_task, {column, nest.reduced}, {first + i, b.load(totals, i)});
    });
  });
  return true;
}

}  // namespace tenon::cpu
