// The GPU's elements template, which users see as `map` and `window`, and split-K.
//
//   parallel for each result                      # a thread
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

std::optional<Nest> split_reduction(ScheduleBuilder& builder, const Nest& nest, int64_t groups,
                                    int64_t shortest) {
  constexpr int64_t kMostParts = 64;
  // A longer sum of floats would round its later terms away.
  constexpr int64_t kLongest = 8192;
  const Exprs extents = extents_of(nest.reduce_axes);
  const Expr k = product(extents);
  // Each operand of a product is padded by itself, so that the parts are still a contraction. A
  // quantised operand cannot be padded, so its parts must divide K.
  const Expr scalar = expand(nest.term);
  const bool is_product = scalar.is(Kind::Mul) && nest.reducer == Reducer::Sum;
  const auto operands = contraction_term(nest.term);
  const bool is_quantized = operands && !(operands->lhs.is_plain() && operands->rhs.is_plain());
  Integers choices{1};
  int64_t preferred = 1;
  for (int64_t more = 2; more <= kMostParts && estimate_size(k) / more >= shortest; more *= 2) {
    if (is_quantized && floor_mod(k, more) != 0) break;
    choices.push_back(more);
    if (groups * preferred < builder.target.device->enough_groups ||
        estimate_size(k) / preferred > kLongest)
      preferred = more;
  }
  const int64_t count = builder.decider.choose("parts", preferred, choices, "no part may be short");
  if (count == 1) return std::nullopt;

  const Expr part = axis("part", count);
  const Expr step = axis("step", ceil_div(k, count));
  const Expr position = part * step.extent() + step;
  const Expr exists = floor_mod(k, count) == 0 ? boolean(true) : position < k;
  const auto within = [&](const Expr& x) {
    return guarded(exists, substitute(x, nest.reduce_axes, unflatten(position, extents)),
                   identity(nest.reducer, x.type()));
  };
  const Expr term =
      is_product ? within(scalar.operand(0)) * within(scalar.operand(1)) : within(nest.term);
  const Exprs axes = concat({part}, nest.axes);
  // The tile sizes that have been decided so far apply to the kernel of the parts.
  Parameters tiles = builder.decider.values();
  tiles.erase("parts");
  if (is_product && estimate_size(k) / count <= kLongest) tiles["parts"] = 1;
  const int totals = builder.pack({axes, term, {step}, nest.reducer}, std::move(tiles));
  Nest joining = nest;
  joining.reduce_axes = {part};
  joining.term = builder.b.load(totals, flatten(axes, extents_of(axes)));
  return joining;
}

std::string schedule_elements(ScheduleBuilder& builder, const Nest& nest) {
  builder.thread_per_point(extents_of(nest.axes), [&](const Exprs& point) {
    Substitution at = with({}, nest.axes, point);
    if (nest.is_reduction()) {
      const int total = builder.add_total(nest);
      builder.b.loops(nest.reduce_axes, [&](const Exprs& step) {
        builder.accumulate_into(total, nest, with(at, nest.reduce_axes, step));
      });
      at[nest.reduced] = builder.b.load(total, 0);
    }
    builder.write(nest, at);
  });
  return nest.is_reduction() ? "window" : "map";
}

}  // namespace tenon::gpu
