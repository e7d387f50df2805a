#pragma once

#include <map>

#include "lang/syntax.h"

namespace tenon::lang {

/// What a source text may refer to outside itself.
struct Surroundings {
  /// The path of the source file. Weight files are looked for beside it.
  std::optional<std::string> path;
  /// Weights that the text may use without declaring them.
  std::map<std::string, Tensor> weights;
};

/// Parses a program, resolves its names and checks its patterns.
std::shared_ptr<const Program> parse(Source source, const Surroundings& surroundings = {});

}  // namespace tenon::lang
