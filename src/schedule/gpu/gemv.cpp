// The GPU's template for a product of a row or two with constant weights. It is bound by reading
// those, which lie with K last:
//
//   parallel for each row, and few columns                  # a subgroup
//     distribute runs of K over the threads                 # a run is one chunk of weights
//       for each column, and each group of the run that has one scale
//         totals[column] += scale * sum of lhs[k] * (code[column, k] - zero)
//     join the threads' totals
//     the first thread stores epilogue(totals)

#include <bit>

#include "schedule/gpu/operands.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

Exprs along_run(const Expr& element, const FlatOperand& operand, const Substitution& at,
                const Expr& first, int64_t length) {
  const Expr own = substitute(element, at);
  return map(iota(0, length), [&](int64_t i) { return substitute(own, {{operand.k, first + i}}); });
}

/// Adds one run's products to the totals of the subgroup's columns.
void multiply_run(loop::Builder& b, int totals, const FlatOperand& lhs, const FlatOperand& rhs,
                  const Run& columns, const Expr& first, int64_t length) {
  const Exprs inputs = load_together(b, along_run(lhs.value(), lhs, columns[0], first, length));
  const auto weights = map(columns, [&](const Substitution& at) {
    return load_together(b, along_run(rhs.unscaled, rhs, at, first, length));
  });
  for (int64_t column = 0; column < std::ssize(columns); ++column) {
    const bool is_scaled = rhs.scale.defined();
    const Exprs scales =
        is_scaled ? along_run(rhs.scale, rhs, columns[column], first, length) : Exprs(length);
    Expr total = b.load(totals, column);
    for (int64_t i = 0; i < length;) {
      const Expr& scale = scales[i];
      Expr sum = inputs[i] * weights[column][i];
      for (++i; i < length && scales[i] == scale; ++i)
        sum = accumulate(Reducer::Sum, sum, inputs[i] * weights[column][i]);
      total = is_scaled ? mul_add(sum, scale, total) : total + sum;
    }
    b.store(totals, column, total);
  }
}

}  // namespace

void schedule_gemv(ScheduleBuilder& builder, const Nest& nest, const Exprs& batch,
                   const FlatOperand& lhs, const FlatOperand& rhs) {
  constexpr int64_t kLeastThreads = 64;
  // The loads of a run of the lhs cost more than those of its weights, if these are this small.
  constexpr int kBitsToShareInputs = 8;
  loop::Builder& b = builder.b;
  const Expr& column = rhs.axes[0];
  const int64_t length = alignment_of(lhs.depth, 8 * loop::kChunkBytes / rhs.bits);
  const Expr runs = floor_div(lhs.depth, length);
  const auto wanted =
      std::bit_floor<uint64_t>(std::clamp<int64_t>(estimate_size(runs) / 2, 4, 128));
  const auto lanes = static_cast<int>(
      builder.decider.choose("lanes", static_cast<int64_t>(wanted), {4, 8, 16, 32, 64, 128, 256}));
  const int64_t threads = std::max<int64_t>(lanes, kLeastThreads);
  const bool has_many =
      estimate_size(column.extent()) * lanes / threads >= 4 * builder.target.device->enough_groups;
  const int64_t width = builder.decider.choose("columns",
                                               rhs.bits > kBitsToShareInputs ? 1
                                               : has_many                    ? 4
                                                                             : 2,
                                               {1, 2, 4});
  const int64_t share = threads / lanes * width;
  const Exprs outer = concat(batch, lhs.axes);
  builder.groups(
      concat(extents_of(outer), {ceil_div(column.extent(), share)}), static_cast<int>(threads),
      [&](const Exprs& group) {
        const Subgroup subgroup{floor_mod(builder.thread, lanes), lanes};
        const Expr first = group.back() * share + floor_div(builder.thread, lanes) * width;
        const bool is_whole = floor_mod(column.extent(), share) == 0;
        Run columns = map(iota(0, width), [&](int64_t i) {
          const Expr own = is_whole ? first + i
                                    : b.let_below("column", min(first + i, column.extent() - 1),
                                                  column.extent());
          return with(with({}, outer, group), {column}, {own});
        });
        const int totals = builder.add_totals(Reducer::Sum, nest.term.type(), width);
        b.loop(
            "iteration", ceil_div(runs, lanes),
            [&](const Expr& iteration) {
              const Expr run = iteration * lanes + subgroup.lane;
              b.when(run < runs, [&] {
                multiply_run(b, totals, lhs, rhs, columns, b.let_below("run", run, runs) * length,
                             length);
              });
            },
            rhs.bits > kBitsToShareInputs ? 4 : 1);
        for (int64_t i = 0; i < width; ++i)
          columns[i][nest.reduced] = builder.join_totals(subgroup, Reducer::Sum, b.load(totals, i));
        for (int64_t i = 0; i < width; ++i)
          b.when(equal(subgroup.lane, 0) & (first + i < column.extent()),
                 [&] { builder.write(nest, columns[i]); });
      });
}

}  // namespace tenon::gpu
