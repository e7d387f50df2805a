#pragma once

// The only header of this folder for the rest of the compiler. It includes nothing of LLVM's.

#include <string>

#include "host/program.h"
#include "offload/linkage.h"
#include "support/progress.h"
#include "target/target.h"

namespace tenon::codegen {

struct Library {
  /// The prefix of the exported functions.
  std::string name;
  const host::Program& program;
  const Target& target;
  /// What goes into the description section.
  std::string description;
  /// Whether each call of a kernel records an event.
  bool is_profiled;
  /// Whether the host program stays bytecode.
  bool runs_in_vm;
  const Progress& progress;
  /// What the regions of back ends need.
  std::vector<offload::Linkage> linkages;
};

/// A shared library with the kernels, the host program and the runtime. Its weights section is a
/// placeholder: see `move_section_to_end`.
std::string link_library(const Library& library);

/// The optimised LLVM IR, or the assembly, of the kernels and the host program.
std::string print_llvm(const Library& library);
std::string print_assembly(const Library& library);

}  // namespace tenon::codegen
