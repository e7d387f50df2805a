// The instructions of `expr/instruction.h`, for each architecture and width of vector.

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include <bit>

#include "codegen/llvm/expr_emitter.h"
#include "expr/instruction.h"
#include "support/error.h"

namespace tenon::codegen {
namespace {

using llvm::Value;

constexpr unsigned kLaneBits = 32;

/// An intrinsic's name for x86 vectors of 128, 256 and 512 bits, and for AArch64.
using Names = std::array<std::string_view, 4>;

constexpr Names kMultiplyPairs{"x86.sse2.pmadd.wd", "x86.avx2.pmadd.wd", "x86.avx512.pmaddw.d.512"};
constexpr Names kMultiplyBytes{"x86.ssse3.pmadd.ub.sw.128", "x86.avx2.pmadd.ub.sw",
                               "x86.avx512.pmaddubs.w.512"};
constexpr Names kLookUpBytes{"x86.ssse3.pshuf.b.128", "x86.avx2.pshuf.b", "x86.avx512.pshuf.b.512"};
constexpr Names kDotQuads{"", "x86.avx512.vpdpbusd.256", "x86.avx512.vpdpbusd.512",
                          "aarch64.neon.usdot"};
constexpr Names kDotSignedQuads{"", "", "", "aarch64.neon.sdot"};
constexpr Names kDotBfloats{"", "", "x86.avx512bf16.dpbf16ps.512", "aarch64.neon.bfdot"};

class InstructionEmitter {
 public:
  InstructionEmitter(llvm::IRBuilder<>& ir, unsigned lanes)
      : ir_(ir),
        module_(*ir.GetInsertBlock()->getModule()),
        lanes_(lanes),
        is_arm_(module_.getTargetTriple().isAArch64()) {}

  Value* dot(Instruction instruction, Value* a, Value* b, Value* total) {
    switch (instruction) {
      case Instruction::DotPairs: return add(total, multiply_pairs(a, b));
      case Instruction::DotQuads: return call(kDotQuads, {total, a, b}, ir_.getInt8Ty());
      case Instruction::DotSignedQuads:
        return call(kDotSignedQuads, {total, a, b}, ir_.getInt8Ty());
      case Instruction::MultiplyWidening: return multiply_widening(a, b, total);
      case Instruction::DotBfloatPairs: return call(kDotBfloats, {total, a, b}, ir_.getBFloatTy());
      case Instruction::DotSmallQuads: {
        Value* ones = llvm::ConstantInt::get(filled_with(ir_.getInt16Ty()), 1);
        return add(total, call(kMultiplyPairs, {call(kMultiplyBytes, {a, b}), ones}));
      }
      case Instruction::CountBits:
        return add(total, ir_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, ir_.CreateXor(a, b)));
      case Instruction::AddLookedUp: return add(total, call(kLookUpBytes, {a, b}));
      default: internal_error("no such dot instruction");
    }
  }

 private:
  /// Hides the sum from LLVM, which would regroup the additions of several steps, and so spill.
  Value* add(Value* total, Value* term) {
    auto* type = llvm::FunctionType::get(total->getType(), {total->getType()}, false);
    llvm::CallInst* call =
        ir_.CreateCall(llvm::InlineAsm::get(type, "", is_arm_ ? "=w,0" : "=v,0", true),
                       {ir_.CreateAdd(total, term)});
    call->setOnlyAccessesInaccessibleMemory();
    call->setDoesNotThrow();
    call->addFnAttr(llvm::Attribute::WillReturn);
    return call;
  }

  llvm::Type* filled_with(llvm::Type* element) const {
    return llvm::FixedVectorType::get(element, lanes_ * kLaneBits / element->getScalarSizeInBits());
  }

  /// Arm's intrinsics are overloaded, by the total's type and a vector of `element`.
  Value* call(const Names& names, std::vector<Value*> operands, llvm::Type* element = nullptr) {
    const std::string_view name = is_arm_ ? names.back() : names.at(std::countr_zero(lanes_ / 4));
    const auto id = llvm::Intrinsic::lookupIntrinsicID(text("llvm.{}", name));
    ensure(id != llvm::Intrinsic::not_intrinsic, "a target's instruction has an intrinsic");
    std::vector<llvm::Type*> overloads;
    if (is_arm_) overloads = {operands[0]->getType(), filled_with(element)};
    llvm::Function* function = llvm::Intrinsic::getOrInsertDeclaration(&module_, id, overloads);
    for (unsigned i = 0; i < operands.size(); ++i)
      operands[i] = ir_.CreateBitCast(operands[i], function->getArg(i)->getType());
    return ir_.CreateCall(function, operands);
  }

  /// Each lane as two signed integers of `bits`.
  Value* halves(Value* words, unsigned bits) {
    const auto pairs_of = [&](unsigned each) {
      return llvm::FixedVectorType::get(ir_.getIntNTy(each), 2 * lanes_);
    };
    const unsigned given = words->getType()->getScalarSizeInBits() / 2;
    return ir_.CreateSExt(ir_.CreateBitCast(words, pairs_of(given)), pairs_of(bits));
  }

  /// Lanes that make no whole vectors are left to LLVM.
  Value* multiply_widening(Value* a, Value* b, Value* total) {
    constexpr unsigned kLanes = 4;
    llvm::Type* type = total->getType();
    if (lanes_ % kLanes != 0)
      return ir_.CreateAdd(total, ir_.CreateMul(ir_.CreateSExt(a, type), ir_.CreateSExt(b, type)));
    std::vector<Value*> sums;
    for (unsigned first = 0; first < lanes_; first += kLanes) {
      const auto part = [&](Value* whole) {
        return ir_.CreateShuffleVector(whole, llvm::createSequentialMask(first, kLanes, 0));
      };
      Value* own = part(total);
      sums.push_back(add(
          own, ir_.CreateIntrinsic(own->getType(),
                                   llvm::Intrinsic::lookupIntrinsicID("llvm.aarch64.neon.smull"),
                                   {part(a), part(b)})));
    }
    return sums.size() == 1 ? sums[0] : llvm::concatenateVectors(ir_, sums);
  }

  Value* multiply_pairs(Value* a, Value* b) {
    if (!is_arm_) return call(kMultiplyPairs, {a, halves(b, kLaneBits / 2)});
    Value* products = ir_.CreateMul(halves(a, kLaneBits), halves(b, kLaneBits));
    const auto every_other = [&](unsigned first) {
      return ir_.CreateShuffleVector(products, llvm::createStrideMask(first, 2, lanes_));
    };
    return ir_.CreateAdd(every_other(0), every_other(1));
  }

  llvm::IRBuilder<>& ir_;
  llvm::Module& module_;
  unsigned lanes_;
  bool is_arm_;
};

}  // namespace

Value* emit_instruction(llvm::IRBuilder<>& ir, const Expr& expr,
                        const std::vector<Value*>& operands) {
  const auto bits = operands[2]->getType()->getPrimitiveSizeInBits().getFixedValue();
  return InstructionEmitter(ir, bits / kLaneBits)
      .dot(instruction_of(expr), operands[0], operands[1], operands[2]);
}

}  // namespace tenon::codegen
