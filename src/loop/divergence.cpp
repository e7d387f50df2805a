#include "loop/divergence.h"

#include "expr/walk.h"
#include "support/ranges.h"

namespace tenon::loop {

bool Divergence::varies(const Expr& expr) const {
  return std::ranges::any_of(subexpressions({expr}), [&](const Expr& part) {
    return varying_.contains(part) ||
           (part.is(Kind::Load) && function_.buffers[part.source()].space == Buffer::Space::Stack);
  });
}

bool Divergence::is_uniform_control(const Statement& statement) const {
  return !blocks_in(statement).empty() && !varies(own_expressions(statement)[0]);
}

void Divergence::follow(const Block& block) {
  for (const Statement& statement : block) {
    if (const auto* let = std::get_if<Let>(&statement); let != nullptr && varies(let->value))
      varying_.insert(let->variable);
    for (const Block* inner : blocks_in(statement)) follow(*inner);
  }
}

Exprs own_expressions(const Statement& statement) {
  const auto of = Overloaded{
      [](const For& loop) { return Exprs{loop.counter.extent()}; },
      [](const If& branch) { return Exprs{branch.condition}; },
      [](const Let& let) { return Exprs{let.value}; },
      [](const Store& store) { return Exprs{store.position, store.value}; },
      [](const auto&) { return Exprs(); },
  };
  return std::visit(of, statement);
}

std::vector<Block*> blocks_in(Statement& statement) {
  if (auto* loop = std::get_if<For>(&statement)) return {&loop->body};
  if (auto* branch = std::get_if<If>(&statement)) return {&branch->then, &branch->otherwise};
  return {};
}

std::vector<const Block*> blocks_in(const Statement& statement) {
  const std::vector<Block*> blocks = blocks_in(const_cast<Statement&>(statement));
  return {blocks.begin(), blocks.end()};
}

}  // namespace tenon::loop
