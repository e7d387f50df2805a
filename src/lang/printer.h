#pragma once

#include "lang/syntax.h"

namespace tenon::lang {

/// Prints text that parses back to the same program. Given a `weights_file`, all but the smallest
/// weights refer to that file, which must hold `stored_weights(program)`.
std::string print(const Program& program, const std::optional<std::string>& weights_file = {});
std::string stored_weights(const Program& program);

std::string to_string(const Pattern& pattern);
/// Prints items in parentheses, with a trailing comma if there is only one.
std::string print_tuple(const std::vector<std::string>& items);

}  // namespace tenon::lang
