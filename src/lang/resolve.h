#pragma once

#include "lang/syntax.h"

namespace tenon::lang {

/// Says what each name means and what each closure captures, and checks all that needs no types.
void resolve(Program& program);

/// The names of the operators, and of the prelude's functions and constructors.
std::vector<std::string> builtin_names();

}  // namespace tenon::lang
