#pragma once

// This and `linker.h` are for the rest of the compiler. They include nothing of LLVM's.

#include <string>

#include "codegen/llvm/linker.h"
#include "host/program.h"
#include "support/progress.h"
#include "target/target.h"

namespace tenon::codegen {

struct Variant {
  const Target& target;
  host::Program program;
};

struct Library {
  /// The prefix of the exported functions.
  std::string name;
  /// The best comes first. A context takes the first that its CPU can run.
  const std::vector<Variant>& variants;
  /// What goes into the description section.
  std::string description;
  /// Whether each call of a kernel records an event.
  bool is_profiled;
  /// Whether the host program stays bytecode.
  bool runs_in_vm;
  const Progress& progress;
  /// What the regions of back ends need.
  std::vector<offload::Linkage> linkages;
  /// For a GPU: each kernel as its driver takes it, and the size of the weights to upload.
  std::vector<std::string> shaders;
  int64_t weight_bytes;
};

/// The kernels and the host programs. `linker.h` makes libraries of them.
Objects compile_objects(const Library& library);

/// The optimised LLVM IR, or the assembly, of the kernels and the host program.
std::string print_llvm(const Library& library);
std::string print_assembly(const Library& library);

}  // namespace tenon::codegen
