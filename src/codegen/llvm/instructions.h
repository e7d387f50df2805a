#pragma once

#include <llvm/IR/IRBuilder.h>

#include "target/matrix_instruction.h"

namespace tenon::codegen {

/// Emits `instruction` as its row says, and returns the new accumulator. A scalar operand is
/// broadcast if another is a vector.
llvm::Value* emit_instruction(llvm::IRBuilder<>& ir, const MatrixInstruction& instruction,
                              llvm::Value* lhs, llvm::Value* rhs, llvm::Value* accumulator);

}  // namespace tenon::codegen
