// A host program's bytecode: as native code, or as data for the VM.

#include <llvm/IR/Module.h>

#include <array>
#include <bit>
#include <map>
#include <unordered_map>

#include "codegen/llvm/emitters.h"
#include "codegen/llvm/expr_emitter.h"
#include "codegen/llvm/host_module.h"
#include "expr/arithmetic.h"
#include "support/job.h"
#include "support/ranges.h"

namespace tenon::codegen {
namespace {

using host::Opcode;
using host::Operation;
using llvm::Value;
using Arguments = std::vector<Value*>;

/// LLVM's quick register allocator never reuses a stack slot, so a function's frame grows with its
/// length, by up to 8 bytes for each operation. A long program is therefore cut into segments.
constexpr size_t kSegmentLength = 2048;
/// What a segment returns once it has put the number of another's entry in the resume register.
constexpr int kJumping = -1;

/// The positions at which control may enter a segment: the program's resumptions, with their own
/// numbers, and then those that another segment jumps or falls to.
struct Entries {
  explicit Entries(const host::Bytecode& bytecode) : positions(bytecode.resumptions) {
    const auto add = [&](size_t from, size_t to) {
      if (from / kSegmentLength != to / kSegmentLength &&
          numbers.try_emplace(to, positions.size()).second)
        positions.push_back(to);
    };
    for (size_t position = 0; position < bytecode.operations.size(); ++position) {
      const Operation& operation = bytecode.operations[position];
      if (position > 0) add(position - 1, position);
      if (host::may_jump(operation.opcode)) add(position, operation.destination);
    }
  }

  std::vector<size_t> positions;
  /// The numbers of the entries that are no resumption point, by position.
  std::unordered_map<size_t, size_t> numbers;
};

/// Calls a function with its true signature. `argument(i, type)` gives each argument. The result is
/// a register's int64, or null if the function returns nothing.
template <typename Argument>
Value* emit_call(HostModule& host, const host::Operand& callee, const Argument& argument) {
  auto* function = llvm::cast<llvm::Function>(host.constant(callee));
  Arguments arguments;
  for (llvm::Type* type : function->getFunctionType()->params())
    arguments.push_back(argument(arguments.size(), type));
  Value* result = host.ir.CreateCall(function, arguments);
  if (result->getType()->isVoidTy()) return nullptr;
  return host.ir.CreateBitOrPointerCast(result, host.ir.getInt64Ty());
}

/// Emits the `runtime::Thunk` through which the VM calls a function.
llvm::Constant* emit_thunk(HostModule& host, const host::Operand& callee) {
  llvm::IRBuilder<>& ir = host.ir;
  const llvm::IRBuilderBase::InsertPointGuard guard(ir);
  llvm::Function* thunk = host.begin_function(
      symbol_for("thunk." + host.constant(callee)->getName().str(), host.variant),
      runtime::kSignature<runtime::Thunk>);
  thunk->setLinkage(llvm::GlobalValue::InternalLinkage);
  Value* result = emit_call(host, callee, [&](size_t i, llvm::Type* type) {
    return ir.CreateLoad(type, ir.CreateConstGEP1_64(ir.getInt64Ty(), thunk->getArg(0), i));
  });
  ir.CreateRet(result != nullptr ? result : ir.getInt64(0));
  return thunk;
}

/// Returns a constant of the VM's, in 64 bits. Kernels and regions are only passed on, so they need
/// no thunk.
llvm::Constant* vm_constant(HostModule& host, const host::Operand& operand) {
  const auto* address = std::get_if<host::Address>(&operand);
  const bool is_callee = address != nullptr ? address->of == host::Address::Of::Helper
                                            : std::holds_alternative<runtime::Function>(operand);
  llvm::Constant* value = is_callee ? emit_thunk(host, operand) : host.constant(operand);
  const bool is_narrow = host.module.getDataLayout().getTypeSizeInBits(value->getType()) < 64;
  return is_narrow ? llvm::ConstantStruct::getAnon({value, host.ir.getInt32(0)}) : value;
}

/// Fills the function that has just been begun with one segment.
class Translator {
 public:
  Translator(HostModule& host, const host::Bytecode& bytecode, const Entries& entries,
             size_t segment)
      : host_(host),
        ir_(host.ir),
        bytecode_(bytecode),
        entries_(entries),
        begin_(segment * kSegmentLength),
        end_(std::min(begin_ + kSegmentLength, bytecode.operations.size())),
        function_(*host.ir.GetInsertBlock()->getParent()) {}

  /// The resume register selects the one of `places` at which the segment starts.
  void run(const std::vector<size_t>& places) {
    llvm::SwitchInst* resume =
        ir_.CreateSwitch(read(host::Register{runtime::kResumeRegister}), block_at(places[0]));
    for (size_t i = 1; i < places.size(); ++i)
      resume->addCase(ir_.getInt64(i), block_at(places[i]));

    for (size_t position = begin_; position < end_; ++position) {
      const Operation& operation = bytecode_.operations[position];
      if (host::may_jump(operation.opcode)) block_at(operation.destination);
    }
    for (size_t position = begin_; position < end_; ++position) {
      if (blocks_.contains(position) || !is_open()) {
        if (is_open()) ir_.CreateBr(block_at(position));
        block_at(position)->insertInto(&function_);
        ir_.SetInsertPoint(block_at(position));
      }
      translate(bytecode_.operations[position], position + 1);
    }
    if (is_open()) ir_.CreateBr(block_at(end_));
    add_exits();
  }

 private:
  bool is_open() const { return ir_.GetInsertBlock()->getTerminator() == nullptr; }

  llvm::BasicBlock* block_at(size_t position) {
    llvm::BasicBlock*& block = blocks_[position];
    if (block == nullptr)
      block = llvm::BasicBlock::Create(ir_.getContext(), text("at{}", position));
    return block;
  }

  void add_exits() {
    for (const auto& [position, block] : blocks_) {
      if (begin_ <= position && position < end_) continue;
      block->insertInto(&function_);
      ir_.SetInsertPoint(block);
      ir_.CreateStore(ir_.getInt64(entries_.numbers.at(position)), slot(runtime::kResumeRegister));
      ir_.CreateRet(llvm::ConstantInt::getSigned(ir_.getInt32Ty(), kJumping));
    }
  }

  Value* slot(uint64_t number) {
    return ir_.CreateConstGEP1_64(ir_.getInt64Ty(), function_.getArg(0), number);
  }

  Value* read(const host::Operand& operand, llvm::Type* type) {
    const auto* held = std::get_if<host::Register>(&operand);
    if (held == nullptr) return ir_.CreateBitOrPointerCast(host_.constant(operand), type);
    return ir_.CreateLoad(type, slot(held->number));
  }

  Value* read(const host::Operand& operand) { return read(operand, ir_.getInt64Ty()); }

  void translate(const Operation& operation, size_t next) {
    // A list may be too long for its operands to be held all at once, and a call's have types.
    const Arguments in =
        operation.opcode == Opcode::List || operation.opcode == Opcode::Call
            ? Arguments()
            : map(operation.operands, [&](const host::Operand& one) { return read(one); });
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
        for (size_t i = 0; i < operation.operands.size(); ++i) {
          Value* word = read(operation.operands[i]);
          ir_.CreateStore(word, ir_.CreateConstGEP1_64(ir_.getInt64Ty(), function_.getArg(1), i));
        }
        give(ir_.CreatePtrToInt(function_.getArg(1), ir_.getInt64Ty()));
        break;
      case Opcode::Call: {
        const auto argument = [&](size_t i, llvm::Type* type) {
          return read(operation.operands[i + 1], type);
        };
        if (Value* result = emit_call(host_, operation.operands[0], argument)) give(result);
        // Allocating registers takes time quadratic in the calls of one block.
        block_at(next);
        break;
      }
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
  const Entries& entries_;
  size_t begin_;
  size_t end_;
  llvm::Function& function_;
  /// The basic blocks, by the position of the operation that starts each.
  std::map<size_t, llvm::BasicBlock*> blocks_;
};

/// Calls segments until one returns a status or a transfer. For each entry, `functions` has its
/// segment, and `places` its number there.
void emit_dispatch(HostModule& host, llvm::Function& step,
                   const std::vector<llvm::Constant*>& functions, const Integers& places) {
  llvm::IRBuilder<>& ir = host.ir;
  llvm::Type* word = ir.getInt64Ty();
  auto* table = llvm::ArrayType::get(ir.getPtrTy(), functions.size());
  Value* segments = host.add_data("segments", llvm::ConstantArray::get(table, functions));
  Value* numbers = host.add_data("places", llvm::ConstantDataArray::get(ir.getContext(), places));
  auto* again = llvm::BasicBlock::Create(ir.getContext(), "again", &step);
  auto* done = llvm::BasicBlock::Create(ir.getContext(), "done", &step);
  ir.SetInsertPoint(&step.getEntryBlock());
  ir.CreateBr(again);

  ir.SetInsertPoint(again);
  Value* resume = ir.CreateConstGEP1_64(word, step.getArg(0), runtime::kResumeRegister);
  Value* entry = ir.CreateLoad(word, resume);
  ir.CreateStore(ir.CreateLoad(word, ir.CreateGEP(word, numbers, entry)), resume);
  Value* segment = ir.CreateLoad(ir.getPtrTy(), ir.CreateGEP(ir.getPtrTy(), segments, entry));
  Value* result = ir.CreateCall(step.getFunctionType(), segment, {step.getArg(0), step.getArg(1)});
  Value* jumping = llvm::ConstantInt::getSigned(ir.getInt32Ty(), kJumping);
  ir.CreateCondBr(ir.CreateICmpEQ(result, jumping), again, done);
  ir.SetInsertPoint(done);
  ir.CreateRet(result);
}

}  // namespace

void translate_bytecode(HostModule& host, const host::Bytecode& bytecode) {
  const Entries entries(bytecode);
  const size_t count = ((bytecode.operations.size() - 1) / kSegmentLength) + 1;
  if (count == 1) {
    Translator(host, bytecode, entries, 0).run(entries.positions);
    return;
  }
  llvm::Function* step = host.ir.GetInsertBlock()->getParent();
  std::vector<std::vector<size_t>> positions(count);
  const Integers places = map(entries.positions, [&](size_t position) {
    std::vector<size_t>& own = positions[position / kSegmentLength];
    own.push_back(position);
    return std::ssize(own) - 1;
  });
  std::vector<llvm::Constant*> segments;
  for (size_t i = 0; i < count; ++i) {
    check_stop();
    segments.push_back(
        host.begin_function(symbol_for(text("segment_{}", i), host.variant), kStepSignature));
    Translator(host, bytecode, entries, i).run(positions[i]);
  }
  const auto segment_at = [&](size_t position) { return segments[position / kSegmentLength]; };
  emit_dispatch(host, *step, map(entries.positions, segment_at), places);
}

void embed_bytecode(HostModule& host, const host::Bytecode& bytecode) {
  llvm::IRBuilder<>& ir = host.ir;
  // Where each operation starts, in words.
  std::vector<int32_t> starts{0};
  for (const Operation& operation : bytecode.operations)
    starts.push_back(starts.back() + runtime::kHeadWords +
                     static_cast<int32_t>(operation.operands.size()));
  const auto resumptions = map(bytecode.resumptions, [&](size_t one) { return starts[one]; });

  std::vector<llvm::Constant*> constants;
  std::map<std::variant<int64_t, host::Address, runtime::Function>, int32_t> numbers;
  const auto word_of = Overloaded{
      [](const host::Register& one) { return one.number; },
      [&](const auto& constant) {
        const auto [entry, is_new] =
            numbers.try_emplace(constant, static_cast<int32_t>(numbers.size()));
        if (is_new) constants.push_back(vm_constant(host, constant));
        return ~entry->second;
      },
  };
  std::vector<int32_t> code;
  for (const Operation& operation : bytecode.operations) {
    const runtime::InstructionHead head{operation.opcode,
                                        static_cast<uint32_t>(operation.operands.size()),
                                        operation.result.number, starts[operation.destination]};
    for (const int32_t word : std::bit_cast<std::array<int32_t, runtime::kHeadWords>>(head))
      code.push_back(word);
    for (const host::Operand& operand : operation.operands)
      code.push_back(std::visit(word_of, operand));
  }

  auto* table = llvm::cast<llvm::GlobalVariable>(
      host.add_data("constants", llvm::ConstantStruct::getAnon(ir.getContext(), constants)));
  table->setAlignment(llvm::Align(sizeof(int64_t)));
  llvm::Constant* program = llvm::ConstantStruct::getAnon(
      {host.add_data("code", llvm::ConstantDataArray::get(ir.getContext(), code)), table,
       host.add_data("resumptions", llvm::ConstantDataArray::get(ir.getContext(), resumptions))});
  const llvm::Function* step = ir.GetInsertBlock()->getParent();
  const Arguments arguments{step->getArg(0), step->getArg(1), host.add_data("bytecode", program)};
  ir.CreateRet(host.call(runtime::Function::Interpret, arguments));
}

}  // namespace tenon::codegen
