#pragma once

#include "loop/loop.h"

namespace tenon::loop {

/// The expressions that `statement` evaluates itself, without those in its nested bodies.
Exprs own_expressions(const Statement& statement);
std::vector<Body*> bodies_in(Statement& statement);
std::vector<const Body*> bodies_in(const Statement& statement);

}  // namespace tenon::loop
