// The GPU's elements template, which users see as `map` and `window`, and split-K.
//
//   parallel for each result, or a run of them    # a thread
//     total = the reducer's identity
//     for each point of the reduction, if there is one
//       total = reduce(total, term)
//     store epilogue(total)
//
// Split-K serves a reduction that has too few results to fill the GPU, or too many terms for one
// sum. One kernel computes `partial[part, result]` for each part of K, and a second reduces over
// the parts.

#include "schedule/gpu/templates.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

/// Where each result is a reduction, enough threads are worth more than wide accesses.
int64_t decide_run(ScheduleBuilder& builder, const Nest& nest) {
  const Device& gpu = *builder.target.device;
  const int64_t longest = run_length(nest, nest.axes);
  const int64_t results = estimate_size(product(extents_of(nest.axes)));
  int64_t preferred = longest;
  while (preferred > 1 && nest.is_reduction() &&
         results / preferred < gpu.enough_groups * gpu.group_threads / 2)
    preferred /= 2;
  return builder.decider.choose(
      "run", preferred, filter(Integers{1, 2, 4, 8}, [&](int64_t one) { return one <= longest; }),
      "a run must divide the last axis, and fill at most 16 bytes");
}

}  // namespace

std::optional<Nest> split_reduction(ScheduleBuilder& builder, const Nest& nest, int64_t groups,
                                    int64_t shortest) {
  constexpr int64_t kMostParts = 64;
  // A longer sum of floats would round its later terms away.
  constexpr int64_t kLongest = 8192;
  const Exprs extents = extents_of(nest.reduce_axes);
  const Expr k = product(extents);
  // Each operand of a product is padded by itself, so that the parts are still a contraction. One
  // that is quantised, or padded with another value, cannot be. Its parts must divide K.
  auto operands = contraction_term(nest.term);
  const auto takes_zeros = [](const Operand& one) {
    return !one.zero.defined() && !one.scale.defined() &&
           fill_of(one.view) == integer(one.view.type(), 0);
  };
  const bool must_divide = operands && !(takes_zeros(operands->lhs) && takes_zeros(operands->rhs));
  // Parts start at multiples of this, so that they can be read by chunks.
  const int64_t unit = alignment_of(k, loop::kChunkBytes);
  Integers choices{1};
  int64_t preferred = 1;
  for (int64_t more = 2; more <= kMostParts && estimate_size(k) / more >= shortest; more *= 2) {
    if (must_divide && floor_mod(k, more * unit) != 0) break;
    choices.push_back(more);
    if (groups * preferred < builder.target.device->enough_groups ||
        estimate_size(k) / preferred > kLongest)
      preferred = more;
  }
  const int64_t count = builder.decider.choose("parts", preferred, choices, "no part may be short");
  if (count == 1) return std::nullopt;

  const Expr part = axis("part", count);
  const Expr step = axis("step", ceil_div(k, count * unit) * unit);
  const Expr position = part * step.extent() + step;
  const Expr exists =
      step.extent() * count == k ? boolean(true) : floor_div(position, unit) < floor_div(k, unit);
  const auto in_part = [&](const Expr& x) {
    return x.defined() ? substitute(x, nest.reduce_axes, unflatten(position, extents)) : x;
  };
  const auto padded = [&](const Expr& x) {
    return guarded(exists, in_part(x), identity(nest.reducer, x.type()));
  };
  if (operands) {
    for (Operand* one : {&operands->lhs, &operands->rhs})
      *one = {padded(one->view), one->type, in_part(one->zero), in_part(one->scale)};
  }
  const Expr term = operands ? operands->expr() : padded(nest.term);
  const Exprs axes = concat({part}, nest.axes);
  // The tile sizes that have been decided so far apply to the kernel of the parts.
  Parameters tiles = builder.decider.values();
  tiles.erase("parts");
  if (operands && estimate_size(k) / count <= kLongest) tiles["parts"] = 1;
  const int totals = builder.pack({axes, term, {step}, nest.reducer}, std::move(tiles));
  Nest joining = nest;
  joining.reduce_axes = {part};
  joining.term = builder.b.load(totals, flatten(axes, extents_of(axes)));
  return joining;
}

std::string schedule_elements(ScheduleBuilder& builder, const Nest& nest) {
  loop::Builder& b = builder.b;
  const int64_t length = decide_run(builder, nest);
  builder.thread_per_point(extents_in_runs(nest.axes, length), [&](const Exprs& point) {
    Run run = run_at({}, nest.axes, point, length);
    if (nest.is_reduction()) {
      const int totals = builder.add_totals(nest.reducer, nest.term.type(), length);
      b.loops(nest.reduce_axes, [&](const Exprs& step) {
        const Expr term = substitute(open_contraction(nest.term), nest.reduce_axes, step);
        const Exprs terms = load_together(
            b, map(run, [&](const Substitution& at) { return substitute(term, at); }));
        for (int64_t i = 0; i < length; ++i)
          b.store(totals, i, accumulate(nest.reducer, b.load(totals, i), terms[i]));
      });
      for (int64_t i = 0; i < length; ++i) run[i][nest.reduced] = b.load(totals, i);
    }
    builder.write_run(nest, run);
  });
  return nest.is_reduction() ? "window" : "map";
}

}  // namespace tenon::gpu
