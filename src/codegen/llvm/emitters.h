#pragma once

#include "codegen/llvm/backend.h"

namespace llvm {
class Module;
}

namespace tenon::codegen {

/// The symbol of the placeholder for the weights.
constexpr std::string_view kWeightsSymbol = "tenon.weights";

/// The hidden symbol of a kernel or helper.
inline std::string symbol_for(const std::string& name) { return "tenon." + name; }

/// Adds a function of type `runtime::Kernel`.
void emit_kernel(llvm::Module& module, const loop::Function& function, const Target& target);

/// Adds the host program, the exported functions and the artefact's own sections.
void emit_host(llvm::Module& module, const Library& library);

}  // namespace tenon::codegen
