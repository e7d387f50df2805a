#pragma once

#include "lang/syntax.h"

namespace tenon::lang {

/// The text that parses back to the same program. With the name of a `weights_file`, all but the
/// smallest weights refer to it, and it must hold `stored_weights`.
std::string print(const Program& program, const std::optional<std::string>& weights_file = {});
std::string stored_weights(const Program& program);

std::string to_string(const Pattern& pattern);
/// Items between parentheses, with a comma after one alone.
std::string print_tuple(const std::vector<std::string>& items);

}  // namespace tenon::lang
