#pragma once

#include "codegen/llvm/backend.h"

namespace llvm {
class Module;
}

namespace tenon::codegen {

/// The hidden symbol of a kernel or helper, for one of a library's variants.
inline std::string symbol_for(const std::string& name, size_t variant) {
  return "tenon." + name + (variant > 0 ? "." + std::to_string(variant) : "");
}

/// Adds a function of type `runtime::Kernel`.
void emit_kernel(llvm::Module& module, const std::string& symbol, const loop::Function& function,
                 const Target& target);

/// Adds the host program, the C API and the artefact's own sections. Gives `Objects::functions`.
std::vector<std::string> emit_host(llvm::Module& module, const Library& library);

}  // namespace tenon::codegen
