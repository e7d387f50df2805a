#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include "codegen/llvm/expr_emitter.h"
#include "support/error.h"

namespace tenon::codegen {
namespace {

using llvm::Value;
using Lowering = MatrixInstruction::Lowering;

class InstructionEmitter {
 public:
  InstructionEmitter(llvm::IRBuilder<>& ir, const MatrixInstruction& instruction, unsigned lanes)
      : ir_(ir),
        module_(*ir.GetInsertBlock()->getModule()),
        instruction_(instruction),
        lanes_(lanes) {}

  Value* emit(Value* lhs, Value* rhs, Value* accumulator, MatrixInstruction::Stage stage) {
    if (stage == MatrixInstruction::Stage::Widen) return add_second_stage(accumulator, lhs);
    if (stage == MatrixInstruction::Stage::Pairs) {
      Value* pairs = call(0, {lhs, rhs});
      return ir_.CreateBitCast(add(ir_.CreateBitCast(accumulator, pairs->getType()), pairs),
                               accumulator->getType());
    }
    switch (instruction_.lowering) {
      case Lowering::Accumulate:
        // Arm's instructions can take only their last operand from a lane of a register.
        if (is_symmetric() && module_.getTargetTriple().isAArch64()) std::swap(lhs, rhs);
        return call(0, {accumulator, lhs, widen_rhs(rhs)});
      case Lowering::MulAddFloat16: return multiply_float16(lhs, rhs, accumulator);
      case Lowering::Add: return add(accumulator, call(0, {lhs, widen_rhs(rhs)}));
      case Lowering::AddTwoStages:
        return add_second_stage(accumulator, call(0, {lhs, widen_rhs(rhs)}));
      case Lowering::AddWidened: return add_widened(lhs, rhs, accumulator);
      case Lowering::AddPairwise: return add(accumulator, multiply_pairwise(lhs, rhs));
      case Lowering::AddPopcount:
        return add(accumulator,
                   ir_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, ir_.CreateXor(lhs, rhs)));
      default: internal_error("{} is an ordinary expression", instruction_.name);
    }
  }

 private:
  bool is_symmetric() const { return instruction_.m == 1 && instruction_.lhs == instruction_.rhs; }

  /// Passes the sum through an empty assembly statement. LLVM would otherwise reassociate the
  /// additions of several k steps, and then spill.
  Value* add(Value* accumulator, Value* term) {
    if (module_.getTargetTriple().isWasm()) return ir_.CreateAdd(accumulator, term);
    auto* type = llvm::FunctionType::get(accumulator->getType(), {accumulator->getType()}, false);
    const char* constraints = module_.getTargetTriple().isAArch64() ? "=w,0" : "=v,0";
    llvm::CallInst* call = ir_.CreateCall(llvm::InlineAsm::get(type, "", constraints, true),
                                          {ir_.CreateAdd(accumulator, term)});
    call->setOnlyAccessesInaccessibleMemory();
    call->setDoesNotThrow();
    call->addFnAttr(llvm::Attribute::WillReturn);
    return call;
  }

  Value* add_second_stage(Value* accumulator, Value* pairs) {
    Value* ones =
        llvm::ConstantInt::get(llvm::FixedVectorType::get(ir_.getInt16Ty(), 2 * lanes_), 1);
    return add(accumulator, call(1, {pairs, ones}));
  }

  llvm::Intrinsic::ID intrinsic(size_t number) const {
    const std::string name = text("llvm.{}", instruction_.intrinsics[number]);
    const auto id = llvm::Intrinsic::lookupIntrinsicID(name);
    if (id == llvm::Intrinsic::not_intrinsic) internal_error("LLVM has no intrinsic {}", name);
    return id;
  }

  /// The type of a vector with k elements in each lane.
  llvm::Type* k_packs_of(llvm::Type* element) const {
    return llvm::FixedVectorType::get(element, lanes_ * instruction_.k);
  }

  llvm::Type* lhs_element() const {
    if (instruction_.lhs == DType::BFloat16) return ir_.getBFloatTy();
    if (instruction_.lhs == DType::Float16) return ir_.getHalfTy();
    return ir_.getIntNTy(info(instruction_.lhs).bits);
  }

  /// Calls one of the row's intrinsics, with the operands bitcast to the types that it takes. Arm's
  /// are overloaded by the types of the accumulator and of the lhs.
  Value* call(size_t number, std::vector<Value*> operands) {
    const auto id = intrinsic(number);
    std::vector<llvm::Type*> overloads;
    if (llvm::Intrinsic::isOverloaded(id))
      overloads = {operands[0]->getType(),
                   llvm::FixedVectorType::get(lhs_element(), instruction_.n * instruction_.k)};
    llvm::Function* function = llvm::Intrinsic::getOrInsertDeclaration(&module_, id, overloads);
    for (unsigned i = 0; i < operands.size(); ++i)
      operands[i] = ir_.CreateBitCast(operands[i], function->getArg(i)->getType());
    return ir_.CreateCall(function, operands);
  }

  /// Splits each lane into its k signed integers, and extends those to `bits`.
  Value* sign_extend(Value* k_packs, unsigned bits) {
    const unsigned stored = k_packs->getType()->getScalarSizeInBits() / instruction_.k;
    return ir_.CreateSExt(ir_.CreateBitCast(k_packs, k_packs_of(ir_.getIntNTy(stored))),
                          k_packs_of(ir_.getIntNTy(bits)));
  }

  /// An instruction on int16 may be given int8 weights, which take half the memory.
  Value* widen_rhs(Value* rhs) {
    return instruction_.rhs == DType::Int16 ? sign_extend(rhs, info(DType::Int16).bits) : rhs;
  }

  /// A number of lanes that is no multiple of the instruction's is left to LLVM.
  Value* add_widened(Value* lhs, Value* rhs, Value* accumulator) {
    const unsigned n = instruction_.n;
    llvm::Type* type = accumulator->getType();
    if (lanes_ % n != 0) {
      return ir_.CreateAdd(accumulator,
                           ir_.CreateMul(ir_.CreateSExt(lhs, type), ir_.CreateSExt(rhs, type)));
    }
    std::vector<Value*> sums;
    for (unsigned first = 0; first < lanes_; first += n) {
      const auto part = [&](Value* vector) {
        return ir_.CreateShuffleVector(vector, llvm::createSequentialMask(first, n, 0));
      };
      Value* sum = part(accumulator);
      sums.push_back(
          add(sum, ir_.CreateIntrinsic(sum->getType(), intrinsic(0), {part(lhs), part(rhs)})));
    }
    return sums.size() == 1 ? sums[0] : llvm::concatenateVectors(ir_, sums);
  }

  Value* multiply_float16(Value* lhs, Value* rhs, Value* accumulator) {
    llvm::Type* type = k_packs_of(ir_.getHalfTy());
    // A broadcast must be of a float, for the instruction to take it from a lane.
    const auto as_half = [&](Value* bits) {
      Value* one = lanes_ > 1 ? llvm::getSplatValue(bits) : nullptr;
      return one != nullptr ? ir_.CreateVectorSplat(lanes_, ir_.CreateBitCast(one, ir_.getHalfTy()))
                            : ir_.CreateBitCast(bits, type);
    };
    return ir_.CreateBitCast(
        ir_.CreateIntrinsic(llvm::Intrinsic::fma, {type},
                            {as_half(lhs), as_half(rhs), as_half(accumulator)}),
        accumulator->getType());
  }

  Value* multiply_pairwise(Value* lhs, Value* rhs) {
    const unsigned bits = info(instruction_.accumulator).bits;
    Value* products = ir_.CreateMul(sign_extend(lhs, bits), sign_extend(rhs, bits));
    const auto every_other = [&](unsigned first) {
      return ir_.CreateShuffleVector(products, llvm::createStrideMask(first, 2, lanes_));
    };
    return ir_.CreateAdd(every_other(0), every_other(1));
  }

  llvm::IRBuilder<>& ir_;
  llvm::Module& module_;
  const MatrixInstruction& instruction_;
  unsigned lanes_;
};

}  // namespace

Value* emit_instruction(llvm::IRBuilder<>& ir, const MatrixInstruction& instruction, Value* lhs,
                        Value* rhs, Value* accumulator, MatrixInstruction::Stage stage) {
  unsigned lanes = 1;
  for (const Value* operand : {lhs, rhs, accumulator}) {
    if (const auto* type = llvm::dyn_cast<llvm::FixedVectorType>(operand->getType()))
      lanes = type->getNumElements();
  }
  for (Value** operand : {&lhs, &rhs, &accumulator}) {
    if (lanes > 1 && !(*operand)->getType()->isVectorTy())
      *operand = ir.CreateVectorSplat(lanes, *operand);
  }
  return InstructionEmitter(ir, instruction, lanes).emit(lhs, rhs, accumulator, stage);
}

}  // namespace tenon::codegen
