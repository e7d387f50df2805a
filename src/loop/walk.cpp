#include "loop/walk.h"

#include "support/ranges.h"

namespace tenon::loop {

Exprs own_expressions(const Statement& statement) {
  const auto of = Overloaded{
      [](const For& loop) { return Exprs{loop.counter.extent()}; },
      [](const Lanes& lanes) { return Exprs{lanes.lane.extent()}; },
      [](const If& branch) { return Exprs{branch.condition}; },
      [](const Let& let) { return Exprs{let.value}; },
      [](const Store& store) { return Exprs{store.position, store.value}; },
      [](const SetView& set) { return Exprs{set.position, set.condition}; },
      [](const Prefetch& prefetch) { return Exprs{prefetch.position}; },
      [](const Dot& dot) { return Exprs{dot.lhs, dot.rhs, dot.accumulator}; },
      [](const Mma& mma) { return mma.words; },
      [](const ClobberRegisters&) { return Exprs(); },
      [](const Barrier&) { return Exprs(); },
  };
  return std::visit(of, statement);
}

std::vector<Body*> bodies_in(Statement& statement) {
  if (auto* loop = std::get_if<For>(&statement)) return {&loop->body};
  if (auto* lanes = std::get_if<Lanes>(&statement)) return {&lanes->body};
  if (auto* branch = std::get_if<If>(&statement)) return {&branch->then, &branch->otherwise};
  return {};
}

std::vector<const Body*> bodies_in(const Statement& statement) {
  const std::vector<Body*> bodies = bodies_in(const_cast<Statement&>(statement));
  return {bodies.begin(), bodies.end()};
}

}  // namespace tenon::loop
