#pragma once

#include <llvm/IR/IRBuilder.h>

#include <unordered_map>

#include "codegen/known_values.h"
#include "target/target.h"

namespace tenon::codegen {

/// The type of a value in registers, and in memory, where a boolean takes a byte.
llvm::Type* register_type(llvm::LLVMContext& context, DType type);
llvm::Type* memory_type(llvm::LLVMContext& context, DType type);

/// Emits an operation that is not a leaf, a load or a guard. The operands have one shape: all are
/// scalars, or vectors of one length.
llvm::Value* emit_operation(llvm::IRBuilder<>& ir, const Expr& expr,
                            const std::vector<llvm::Value*>& operands);

/// Emits `instruction` as its row says, and returns the new accumulator. A scalar operand is
/// broadcast if another is a vector.
llvm::Value* emit_instruction(llvm::IRBuilder<>& ir, const MatrixInstruction& instruction,
                              llvm::Value* lhs, llvm::Value* rhs, llvm::Value* accumulator,
                              MatrixInstruction::Stage stage);

/// Emits expressions, each once where that is safe. Within `in_lanes`, what
/// depends on the lane is a vector, and all else stays a scalar.
class ExprEmitter : public KnownValues<llvm::Value*> {
 public:
  struct Memory {
    llvm::Value* start = nullptr;
    bool is_read_only = false;
    /// Whether inactive lanes may be read and written back.
    bool is_padded = false;
  };

  /// With no `processor`, no cast to or from a 16-bit float uses an instruction of its own.
  explicit ExprEmitter(llvm::IRBuilder<>& ir, const Processor* processor = nullptr)
      : ir_(ir), processor_(processor) {}

  /// Lets `approximate_coarsely` serve from here on.
  void allow_coarse_functions() { is_coarse_ = true; }

  llvm::Value* operator()(const Expr& expr);
  void bind_buffer(int buffer, const Memory& memory) { memories_[buffer] = memory; }
  bool is_read_only(int buffer) const { return memories_.at(buffer).is_read_only; }
  llvm::Value* address(int buffer, DType type, llvm::Value* position);
  void store(int buffer, const Expr& position, const Expr& value);

  void branch(llvm::Value* condition, const std::function<void()>& then,
              const std::function<void()>& otherwise);
  void in_lanes(const Expr& lane, int width, const std::function<void()>& body);
  /// Within `in_lanes`, broadcasts a scalar. A vector stays as it is.
  llvm::Value* widen(llvm::Value* value);

 private:
  llvm::Value* compute(const Expr& expr);
  llvm::Value* compute_directly(const Expr& expr);
  llvm::Value* compute_approximated(const Expr& call, const Expr& arithmetic);

  llvm::Value* compute_guarded(const Expr& expr);
  llvm::Value* compute_masked(const Expr& expr);
  llvm::Value* arm_of(const Expr& guard, size_t position);
  llvm::Value* load(const Expr& access);
  llvm::Value* in_lane(const Expr& position, uint64_t lane);
  llvm::Value* choose(llvm::Value* condition, const std::function<llvm::Value*()>& then,
                      const std::function<llvm::Value*()>& otherwise);
  bool has_instruction_for(const Expr& cast) const;
  bool varies(const Expr& expr) const;

  llvm::IRBuilder<>& ir_;
  const Processor* processor_;
  bool is_coarse_ = false;
  std::unordered_map<int, Memory> memories_;
  Expr lane_;
  unsigned length_ = 1;
  /// Null if all lanes are active.
  llvm::Value* mask_ = nullptr;
  /// Whether the mask is narrowed by a guard, and not just by the count of lanes.
  bool is_guarded_ = false;
};

}  // namespace tenon::codegen
