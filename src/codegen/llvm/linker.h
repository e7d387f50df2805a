#pragma once

#include <string>
#include <vector>

#include "offload/linkage.h"

namespace tenon::codegen {

/// An artefact's code. The weights' section is a placeholder: see `move_section_to_end`.
struct Objects {
  /// The model's name, and the functions of its C API, such as `create`.
  std::string name;
  std::vector<std::string> functions;
  std::string_view architecture;
  std::vector<std::string> files;
  std::vector<offload::Linkage> linkages;
};

/// The name of one of `Objects::functions` in the files.
std::string hidden_symbol(const std::string& name, const std::string& function);

// Both functions add the runtime, export the functions as `loader/symbols.h` names them, and run
// LLD within this process. The fingerprint does not change the size of the result.

std::string link_shared_library(const Objects& objects, uint64_t fingerprint);
/// Returns one object file, in which every global symbol starts with the name.
std::string link_relocatable(const Objects& objects, uint64_t fingerprint);

}  // namespace tenon::codegen
