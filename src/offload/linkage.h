#pragma once

#include <string>
#include <vector>

namespace tenon::offload {

/// What an artefact needs for one back end's regions.
struct Linkage {
  /// The contents of object files.
  std::vector<std::string> objects = {};
  /// For the linker, a word each. They name all the libraries that the objects need, even libc.
  std::vector<std::string> arguments = {};
  /// One of the files that `embedded_file` has.
  std::string embedded = {};
  /// A function of no arguments, which says why no context can be created, or returns null.
  std::string check = {};
};

}  // namespace tenon::offload
