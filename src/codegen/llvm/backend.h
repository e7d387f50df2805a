#pragma once

// The LLVM back end's interface. Neither this header nor `linker.h` includes any of LLVM's.

#include <string>

#include "codegen/gpu/shaders.h"
#include "codegen/llvm/linker.h"
#include "codegen/llvm/machine.h"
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
  /// The best variant comes first. A context takes the first that its CPU can run.
  const std::vector<Variant>& variants;
  /// The JSON for the description section.
  std::string description;
  /// Whether each call of a kernel records an event.
  bool is_profiled;
  /// Whether the host program stays bytecode.
  bool runs_in_vm;
  const Progress& progress;
  /// What must be linked in for offloaded regions and for a GPU.
  std::vector<offload::Linkage> linkages;
  /// For a GPU: each kernel as its driver takes it, and the size of the weights to upload.
  std::vector<Shader> shaders;
  int64_t weight_bytes;
};

/// Compiles the host programs to the first file and the kernels to the rest, in parallel.
/// `linker.h` makes libraries of object files.
Objects compile_objects(const Library& library, Form form = Form::Object);

}  // namespace tenon::codegen
