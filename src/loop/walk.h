#pragma once

#include "loop/loop.h"

namespace tenon::loop {

/// Those that it evaluates itself, and not within a block of its own.
Exprs own_expressions(const Statement& statement);
std::vector<Body*> bodies_in(Statement& statement);
std::vector<const Body*> bodies_in(const Statement& statement);

}  // namespace tenon::loop
