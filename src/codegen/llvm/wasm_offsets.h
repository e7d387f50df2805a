#pragma once

namespace llvm {
class Function;
}

namespace tenon::codegen {

/// Lets LLVM put constant offsets into WebAssembly's loads and stores. Those add without wrapping,
/// so LLVM needs each sum marked as one that cannot wrap. Strength reduction drops such marks, so
/// this comes after it.
void mark_wasm_offsets(llvm::Function& function);

}  // namespace tenon::codegen
