#pragma once

#include "lang/syntax.h"

namespace tenon::lang {

/// Resolves each name, finds each closure's captures, and makes every check that needs no types.
void resolve(Program& program);

/// The names of the operators, and of the prelude's functions and constructors.
std::vector<std::string> builtin_names();

}  // namespace tenon::lang
