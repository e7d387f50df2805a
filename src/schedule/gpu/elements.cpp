// A thread for each result, and the splitting that makes more results.

#include "schedule/gpu/templates.h"
#include "support/ranges.h"

namespace tenon::gpu {
std::optional<Nest> split_reduction(ScheduleBuilder& builder, const Nest& nest, int64_t groups,
                                    int64_t shortest) {
  constexpr int64_t kMostParts = 64;
  // A longer sum of floats would round its later terms away.
  constexpr int64_t kLongest = 8192;
  const Exprs extents = extents_of(nest.reduce_axes);
  const Expr depth = product(extents);
  // A product must stay one, for its parts to be tiled. Only a plain factor can be padded.
  const Expr scalar = expand(nest.term);
  const bool is_product = scalar.is(Kind::Mul) && nest.reducer == Reducer::Sum;
  const auto operands = contraction_term(nest.term);
  const bool has_codes = operands && !(operands->lhs.is_plain() && operands->rhs.is_plain());
  Integers choices{1};
  int64_t preferred = 1;
  for (int64_t more = 2; more <= kMostParts && estimate_size(depth) / more >= shortest; more *= 2) {
    if (has_codes && floor_mod(depth, more) != 0) break;
    choices.push_back(more);
    if (groups * preferred < builder.target.device->enough_groups ||
        estimate_size(depth) / preferred > kLongest)
      preferred = more;
  }
  const int64_t count = builder.decider.choose("parts", preferred, choices, "no part may be short");
  if (count == 1) return std::nullopt;

  const Expr part = axis("part", count);
  const Expr step = axis("step", ceil_div(depth, count));
  const Expr position = part * step.extent() + step;
  const Expr exists = floor_mod(depth, count) == 0 ? boolean(true) : position < depth;
  const auto within = [&](const Expr& x) {
    return guarded(exists, substitute(x, nest.reduce_axes, unflatten(position, extents)),
                   identity(nest.reducer, x.type()));
  };
  const Expr term =
      is_product ? within(scalar.operand(0)) * within(scalar.operand(1)) : within(nest.term);
  const Exprs axes = concat({part}, nest.axes);
  // The tiles that have been decided are for the other kernel.
  Parameters tiles = builder.decider.values();
  tiles.erase("parts");
  if (is_product && estimate_size(depth) / count <= kLongest) tiles["parts"] = 1;
  const int totals = builder.pack({axes, term, {step}, nest.reducer}, std::move(tiles));
  Nest joining = nest;
  joining.reduce_axes = {part};
  joining.term = builder.b.load(totals, flatten(axes, extents_of(axes)));
  return joining;
}

std::string schedule_elements(ScheduleBuilder& builder, const Nest& nest) {
  builder.spread(extents_of(nest.axes), [&](const Exprs& point) {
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
