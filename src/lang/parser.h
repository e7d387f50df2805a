#pragma once

#include <map>

#include "lang/syntax.h"

namespace tenon::lang {

/// What a text may refer to.
struct Surroundings {
  /// Of its file, beside which its files of weights lie.
  std::optional<std::string> path;
  /// Weights that it uses without declaring them.
  std::map<std::string, Tensor> weights;
};

/// Also resolves the program's names and checks its patterns.
std::shared_ptr<const Program> parse(Source source, const Surroundings& surroundings = {});

}  // namespace tenon::lang
