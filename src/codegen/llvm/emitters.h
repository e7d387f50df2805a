#pragma once

#include "codegen/llvm/backend.h"

namespace llvm {
class Module;
}

namespace tenon::codegen {

/// The symbol of the placeholder for the weights.
constexpr std::string_view kWeightsSymbol = "tenon.weights";

/// Adds a hidden function of type `runtime::Kernel`, whose symbol is `kernel_symbol(function)`.
void emit_kernel(llvm::Module& module, const loop::Function& function, const Target& target);
std::string kernel_symbol(const loop::Function& function);

/// Adds the host program, the exported functions and the artefact's own sections.
void emit_host(llvm::Module& module, const Library& library);

}  // namespace tenon::codegen
