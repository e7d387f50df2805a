#pragma once

#include <string>
#include <vector>

namespace tenon::offload {

/// What an artefact needs for one back end's regions.
struct Linkage {
  /// The contents of object files.
  std::vector<std::string> objects = {};
  /// Linker arguments, one word each. They name every library that the objects need, even libc.
  std::vector<std::string> arguments = {};
  /// The name of a runtime part to link, as `embedded_file` takes it.
  std::string embedded = {};
  /// The name of a function of no arguments, which returns why no context can be created, or null.
  std::string check = {};
};

}  // namespace tenon::offload
