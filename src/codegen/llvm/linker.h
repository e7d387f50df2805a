#pragma once

#include <string>
#include <vector>

#include "offload/linkage.h"

namespace tenon::codegen {

/// An artefact's code. The weights' section is a placeholder: see `move_section_to_end`.
struct Objects {
  /// The prefix of the exported functions.
  std::string name;
  std::string_view architecture;
  std::vector<std::string> files;
  std::vector<offload::Linkage> linkages;
};

// Both add the runtime, and run LLD within this process.

std::string link_shared_library(const Objects& objects);
/// One object file, in which every global symbol starts with the name.
std::string link_relocatable(const Objects& objects);

}  // namespace tenon::codegen
