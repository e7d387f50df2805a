// Maps, and the reductions that are no tiled products.

#include "schedule/gpu/templates.h"
#include "support/ranges.h"

namespace tenon::gpu {
namespace {

/// Each thread reduces its share, and then they join their totals in a tree.
Expr reduce_together(Sketch& sketch, const Nest& nest, const Substitution& at, int totals) {
  loop::Builder& b = sketch.b;
  const Expr& own = sketch.thread;
  const int total = sketch.add_total(nest);
  sketch.deal(extents_of(nest.reduce_axes), [&](const Exprs& point) {
    sketch.accumulate_into(total, nest, with(at, nest.reduce_axes, point));
  });
  b.store(totals, own, b.load(total, 0));
  // By fours, which takes half the barriers.
  for (int count = sketch.threads; count > 1;) {
    const int ways = std::min(count, 4);
    count /= ways;
    b.when(own < count, [&] {
      Expr joined = b.load(totals, own);
      for (int way = 1; way < ways; ++way)
        joined = binary(operation_of(nest.reducer), joined, b.load(totals, own + way * count));
      b.store(totals, own, joined);
    });
  }
  return b.load(totals, 0);
}

}  // namespace

std::optional<Nest> split_reduction(Sketch& sketch, const Nest& nest, int64_t groups,
                                    int64_t shortest) {
  constexpr int64_t kMostParts = 64;
  // A longer sum of floats would round its later terms away.
  constexpr int64_t kLongest = 8192;
  const Exprs extents = extents_of(nest.reduce_axes);
  const Expr depth = product(extents);
  Integers choices{1};
  int64_t preferred = 1;
  for (int64_t more = 2; more <= kMostParts && typical(depth) / more >= shortest; more *= 2) {
    choices.push_back(more);
    if (groups * preferred < sketch.target.gpu.enough_groups ||
        typical(depth) / preferred > kLongest)
      preferred = more;
  }
  const int64_t count = sketch.decider.choose("parts", preferred, choices, "no part may be short");
  if (count == 1) return std::nullopt;

  const Expr part = axis("part", count);
  const Expr step = axis("step", ceil_div(depth, count));
  const Expr position = part * step.extent() + step;
  const Expr exists = floor_mod(depth, count) == 0 ? boolean(true) : position < depth;
  const auto within = [&](const Expr& x) {
    return guarded(exists, substitute(x, nest.reduce_axes, unflatten(position, extents)),
                   identity(nest.reducer, x.type()));
  };
  // A product stays one, so that its parts are tiled too.
  const bool is_product = nest.term.is(Kind::Mul) && nest.reducer == Reducer::Sum;
  const Expr term =
      is_product ? within(nest.term.operand(0)) * within(nest.term.operand(1)) : within(nest.term);
  const Exprs axes = concat({part}, nest.axes);
  const int totals = sketch.pack({axes, term, {step}, nest.reducer});
  Nest joining = nest;
  joining.reduce_axes = {part};
  joining.term = sketch.b.load(totals, flatten(axes, extents_of(axes)));
  return joining;
}

std::string schedule_elements(Sketch& sketch, const Nest& nest) {
  sketch.spread(extents_of(nest.axes), [&](const Exprs& point) {
    Substitution at = with({}, nest.axes, point);
    if (nest.is_reduction()) {
      const int total = sketch.add_total(nest);
      sketch.b.loops(nest.reduce_axes, [&](const Exprs& step) {
        sketch.accumulate_into(total, nest, with(at, nest.reduce_axes, step));
      });
      at[nest.reduced] = sketch.b.load(total, 0);
    }
    sketch.write(nest, at);
  });
  return nest.is_reduction() ? "window" : "map";
}

void schedule_rows(Sketch& sketch, const Stage& stage) {
  constexpr int64_t kTermsOfAThread = 8;
  loop::Builder& b = sketch.b;
  int64_t longest = 1;
  for (const Nest& nest : stage.nests)
    longest = std::max(longest, typical(product(extents_of(nest.reduce_axes))));
  const int threads = sketch.decide_threads(longest / kTermsOfAThread);
  sketch.groups({stage.row.extent()}, threads, [&](const Exprs& group) {
    const Substitution row{{stage.row, group[0]}};
    std::map<DType, int> totals;
    for (const Nest& nest : stage.nests) {
      if (!nest.is_reduction()) {
        sketch.deal(extents_of(nest.axes),
                    [&](const Exprs& point) { sketch.write(nest, with(row, nest.axes, point)); });
        continue;
      }
      const DType type = nest.term.type();
      if (!totals.contains(type))
        totals[type] = b.add_buffer("totals", type, threads, loop::Buffer::Space::Shared);
      b.loops(nest.axes, [&](const Exprs& point) {
        const Substitution at = with(row, nest.axes, point);
        const Expr result = reduce_together(sketch, nest, at, totals.at(type));
        b.when(equal(sketch.thread, 0),
               [&] { sketch.write(nest, with(at, {nest.reduced}, {result})); });
      });
    }
  });
}

}  // namespace tenon::gpu
