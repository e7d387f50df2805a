#pragma once

#include "loop/loop.h"

namespace tenon::loop {

/// Those that it evaluates itself, and not within a block of its own.
Exprs own_expressions(const Statement& statement);
std::vector<Block*> blocks_in(Statement& statement);
std::vector<const Block*> blocks_in(const Statement& statement);

}  // namespace tenon::loop
