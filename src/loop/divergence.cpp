#include "loop/divergence.h"

#include <algorithm>

#include "expr/walk.h"

namespace tenon::loop {

Divergence::Divergence(const Function& function) : function_(function), varying_{function.thread} {
  follow(function.body);
}

bool Divergence::is_uniform_control(const Statement& statement) const {
  return !bodies_in(statement).empty() && !varies(own_expressions(statement)[0]);
}

bool Divergence::varies(const Expr& expr) const {
  return std::ranges::any_of(subexpressions({expr}), [&](const Expr& part) {
    return varying_.contains(part) ||
           (part.is(Kind::Load) && function_.buffers[part.source()].space == Buffer::Space::Stack);
  });
}

void Divergence::follow(const Body& body) {
  for (const Statement& statement : body) {
    if (const auto* let = std::get_if<Let>(&statement); let == nullptr || varies(let->value)) {
      for (const Expr& one : bound_variables(statement)) varying_.insert(one);
    }
    for (const Body* inner : bodies_in(statement)) follow(*inner);
  }
}

}  // namespace tenon::loop
