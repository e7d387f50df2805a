// A host program's bytecode: as native code, or as data for the VM.

#include <llvm/IR/Module.h>

#include "codegen/llvm/expr_emitter.h"
#include "codegen/llvm/host_module.h"
#include "expr/arithmetic.h"
#include "runtime/abi.h"
#include "support/ranges.h"

namespace tenon::codegen {
namespace {

using host::Opcode;
using host::Operation;
using llvm::Value;
using Arguments = std::vector<Value*>;

class Translator {
 public:
  Translator(HostModule& host, const host::Bytecode& bytecode)
      : host_(host),
        ir_(host.ir),
        bytecode_(bytecode),
        function_(*host.ir.GetInsertBlock()->getParent()),
        blocks_(bytecode.operations.size()) {}

  void run() {
    const std::vector<size_t>& places = bytecode_.resumptions;
    llvm::SwitchInst* resume =
        ir_.CreateSwitch(read(host::Register{runtime::kResumeRegister}), block_at(places[0]));
    for (size_t i = 1; i < places.size(); ++i)
      resume->addCase(ir_.getInt64(i), block_at(places[i]));

    for (const Operation& operation : bytecode_.operations) {
      if (host::may_jump(operation.opcode)) block_at(operation.destination);
    }
    for (size_t position = 0; position < bytecode_.operations.size(); ++position) {
      const bool is_open = ir_.GetInsertBlock()->getTerminator() == nullptr;
      if (blocks_[position] != nullptr || !is_open) {
        if (is_open) ir_.CreateBr(block_at(position));
        block_at(position)->insertInto(&function_);
        ir_.SetInsertPoint(block_at(position));
      }
      translate(bytecode_.operations[position], position + 1);
    }
  }

 private:
  llvm::BasicBlock* block_at(size_t position) {
    llvm::BasicBlock*& block = blocks_[position];
    if (block == nullptr)
      block = llvm::BasicBlock::Create(ir_.getContext(), text("at{}", position));
    return block;
  }

  Value* slot(uint64_t number) {
    return ir_.CreateConstGEP1_64(ir_.getInt64Ty(), function_.getArg(0), number);
  }

  Value* read(const host::Operand& operand) {
    const auto* held = std::get_if<host::Register>(&operand);
    if (held == nullptr) return host_.constant(operand);
    return ir_.CreateLoad(ir_.getInt64Ty(), slot(held->number));
  }

  void translate(const Operation& operation, size_t next) {
    const Arguments in =
        map(operation.operands, [&](const host::Operand& one) { return read(one); });
    const auto give = [&](Value* value) {
      ir_.CreateStore(ir_.CreateZExt(value, ir_.getInt64Ty()), slot(operation.result.number));
    };
    const auto jump_if = [&](Value* holds) {
      ir_.CreateCondBr(holds, block_at(operation.destination), block_at(next));
    };
    switch (operation.opcode) {
      case Opcode::CheckedAdd:
      case Opcode::CheckedMultiply: {
        const auto intrinsic = operation.opcode == Opcode::CheckedAdd
                                   ? llvm::Intrinsic::sadd_with_overflow
                                   : llvm::Intrinsic::smul_with_overflow;
        Value* both = ir_.CreateBinaryIntrinsic(intrinsic, in[0], in[1]);
        give(ir_.CreateExtractValue(both, 0));
        jump_if(ir_.CreateExtractValue(both, 1));
        break;
      }
      case Opcode::List:
        for (size_t i = 0; i < in.size(); ++i)
          ir_.CreateStore(in[i], ir_.CreateConstGEP1_64(ir_.getInt64Ty(), function_.getArg(1), i));
        give(ir_.CreatePtrToInt(function_.getArg(1), ir_.getInt64Ty()));
        break;
      case Opcode::Call:
        give(host_.call(ir_.getInt64Ty(), std::get<host::Address>(operation.operands[0]),
                        drop(in, 1)));
        // Allocating registers takes time quadratic in the calls of one block.
        block_at(next);
        break;
      case Opcode::Jump: ir_.CreateBr(block_at(operation.destination)); break;
      case Opcode::JumpIf: jump_if(ir_.CreateIsNotNull(in[0])); break;
      case Opcode::JumpUnless: jump_if(ir_.CreateIsNull(in[0])); break;
      case Opcode::Return: ir_.CreateRet(ir_.CreateTrunc(in[0], ir_.getInt32Ty())); break;
      default: give(compute(operation, in));
    }
  }

  Value* compute(const Operation& operation, const Arguments& in) {
    const auto as_in_kernels = [&](Kind kind) {
      return emit_operation(
          ir_, binary(kind, variable("a", DType::Int64), variable("b", DType::Int64)), in);
    };
    switch (operation.opcode) {
      case Opcode::Add: return ir_.CreateAdd(in[0], in[1]);
      case Opcode::Multiply: return ir_.CreateMul(in[0], in[1]);
      case Opcode::FloorDivide: return as_in_kernels(Kind::FloorDiv);
      case Opcode::FloorModulo: return as_in_kernels(Kind::FloorMod);
      case Opcode::Min: return as_in_kernels(Kind::Min);
      case Opcode::Max: return as_in_kernels(Kind::Max);
      case Opcode::Equal: return ir_.CreateICmpEQ(in[0], in[1]);
      case Opcode::Less: return ir_.CreateICmpSLT(in[0], in[1]);
      case Opcode::LessEqual: return ir_.CreateICmpSLE(in[0], in[1]);
      case Opcode::And: return ir_.CreateAnd(in[0], in[1]);
      case Opcode::Or: return ir_.CreateOr(in[0], in[1]);
      case Opcode::Select: return ir_.CreateSelect(ir_.CreateIsNotNull(in[0]), in[1], in[2]);
      case Opcode::Load:
        return ir_.CreateAlignedLoad(ir_.getIntNTy(8 * std::get<int64_t>(operation.operands[1])),
                                     ir_.CreateIntToPtr(in[0], ir_.getPtrTy()), llvm::Align(1));
      default: return in[0];
    }
  }

  HostModule& host_;
  llvm::IRBuilder<>& ir_;
  const host::Bytecode& bytecode_;
  llvm::Function& function_;
  /// By the position of the operation that starts one.
  std::vector<llvm::BasicBlock*> blocks_;
};

}  // namespace

void translate_bytecode(HostModule& host, const host::Bytecode& bytecode) {
  Translator(host, bytecode).run();
}

void embed_bytecode(HostModule& host, const host::Bytecode& bytecode) {
  llvm::IRBuilder<>& ir = host.ir;
  const host::Encoding encoding = encode(bytecode);
  const auto constants =
      map(encoding.constants, [&](const host::Operand& one) { return host.constant(one); });
  auto* table = llvm::ArrayType::get(ir.getInt64Ty(), constants.size());
  llvm::Constant* program = llvm::ConstantStruct::getAnon(
      {host.add_data("code", llvm::ConstantDataArray::get(ir.getContext(), encoding.code)),
       host.add_data("constants", llvm::ConstantArray::get(table, constants)),
       host.add_data("resumptions",
                     llvm::ConstantDataArray::get(ir.getContext(), encoding.resumptions))});
  const llvm::Function* step = ir.GetInsertBlock()->getParent();
  const Arguments arguments{step->getArg(0), step->getArg(1), host.add_data("bytecode", program)};
  ir.CreateRet(host.call_runtime(ir.getInt32Ty(), "interpret", arguments));
}

}  // namespace tenon::codegen
