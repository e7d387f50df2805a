// Translates the host program to native code. `runtime/abi.h` declares what it calls.

#include <llvm/IR/Module.h>

#include "codegen/llvm/emitters.h"
#include "codegen/llvm/expr_emitter.h"
#include "expr/arithmetic.h"
#include "support/elf.h"
#include "support/ranges.h"

namespace tenon::codegen {
namespace {

using llvm::Value;
using Arguments = std::vector<Value*>;
using Ir = llvm::IRBuilder<>;

constexpr int64_t kCacheLine = 64;

llvm::Function* hidden_function(llvm::Module& module, const std::string& name,
                                llvm::FunctionType* type) {
  auto* function = llvm::cast<llvm::Function>(module.getOrInsertFunction(name, type).getCallee());
  function->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return function;
}

Value* call_runtime(Ir& ir, llvm::Type* result, const std::string& name,
                    const Arguments& arguments) {
  auto* type = llvm::FunctionType::get(result, map(arguments, &Value::getType), false);
  return ir.CreateCall(hidden_function(*ir.GetInsertBlock()->getModule(), "tenon_" + name, type),
                       arguments);
}

llvm::Function* begin_function(Ir& ir, llvm::Module& module, const std::string& name,
                               llvm::Type* result, size_t pointers) {
  auto* type =
      llvm::FunctionType::get(result, std::vector<llvm::Type*>(pointers, ir.getPtrTy()), false);
  auto* function = llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, name, module);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  ir.SetInsertPoint(llvm::BasicBlock::Create(ir.getContext(), "entry", function));
  return function;
}

Value* add_section(llvm::Module& module, std::string_view symbol, std::string_view section,
                   const std::string& contents) {
  llvm::Constant* data = llvm::ConstantDataArray::getString(module.getContext(), contents, false);
  auto* global =
      llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(symbol, data->getType()));
  global->setInitializer(data);
  global->setConstant(true);
  global->setSection(section);
  global->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return global;
}

class HostEmitter {
 public:
  HostEmitter(llvm::Module& module, const Library& library)
      : module_(module),
        program_(library.program),
        is_profiled_(library.is_profiled),
        ir_(module.getContext()),
        expr_(ir_) {}

  llvm::Function* run() {
    code_ = begin_function(ir_, module_, "tenon.program", ir_.getInt32Ty(), 3);
    code_->setLinkage(llvm::GlobalValue::InternalLinkage);
    context_ = code_->getArg(0);
    size_t most_numbers = 1;
    for (const loop::Function& function : program_.functions) {
      most_numbers = std::max(most_numbers, function.arguments.size() + function.symbols.size());
    }
    for (const Port& output : program_.outputs)
      most_numbers = std::max(most_numbers, output.type.shape.size());
    numbers_ = new_local(most_numbers);
    weights_ = add_section(module_, kWeightsSymbol, kWeightsSection, " ");

    expr_.bind(run_number(), call_runtime(ir_, ir_.getInt64Ty(), "next_run", {}));
    bind_inputs();
    expr_.watch_overflow();
    for (const Requirement& requirement : program_.entry.requirements) emit(requirement);
    reserve_arena();
    outputs_.resize(program_.outputs.size());
    emit(program_.instructions);
    ir_.CreateRet(ir_.getInt32(0));
    return code_;
  }

 private:
  void bind_inputs() {
    for (size_t i = 0; i < program_.inputs.size(); ++i) {
      inputs_.push_back(
          call_or_fail("input", describe("input", code_->getArg(1), i, program_.inputs[i])));
      const Exprs& sizes = program_.entry.sizes[i];
      for (size_t axis = 0; axis < sizes.size(); ++axis) {
        expr_.bind(sizes[axis],
                   call_runtime(ir_, ir_.getInt64Ty(), "input_size",
                                {code_->getArg(1), ir_.getInt64(i), ir_.getInt64(axis)}));
      }
    }
  }

  /// The arena is the block after the program's own.
  void reserve_arena() {
    const auto largest = [&](const Exprs& sizes) {
      Expr result = 0;
      for (const Expr& size : sizes) result = max(result, size);
      return result;
    };

    offsets_ = new_local(program_.slots.size());
    Expr end = 0;
    for (size_t slot = 0; slot < program_.slots.size(); ++slot) {
      ir_.CreateStore(expr_(end), offset_of(slot));
      // Through a variable, so that the expression does not grow with the number of slots.
      Value* next = checked(end + ceil_div(largest(program_.slots[slot]), kCacheLine) * kCacheLine);
      end = variable("end", DType::Index);
      expr_.bind(end, next);
    }
    arena_ = call_or_fail(
        "reserve", {context_, ir_.getInt64(program_.block_count), expr_(end), ir_.getInt64(0)});
  }

  Value* offset_of(uint64_t slot) {
    return ir_.CreateConstGEP1_64(ir_.getInt64Ty(), offsets_, slot);
  }

  Value* new_local(uint64_t words) {
    return Ir(&code_->getEntryBlock(), code_->getEntryBlock().begin())
        .CreateAlloca(ir_.getInt64Ty(), ir_.getInt64(words));
  }

  void emit(const host::Instructions& instructions) {
    for (const host::Instruction& instruction : instructions)
      std::visit([&](const auto& one) { emit(one); }, instruction);
  }

  void emit(const Requirement& requirement) {
    require(checked(requirement.condition), requirement.message);
  }

  void emit(const host::Reserve& reserve) {
    const int64_t index = reserve.place.index;
    if (reserve.place.space == host::Place::Space::Block) {
      call_or_fail("reserve",
                   {context_, ir_.getInt64(index), checked(reserve.bytes), checked(reserve.kept)});
      return;
    }
    const Port& port = program_.outputs[index];
    Value* shape =
        pass_numbers(map(port.type.shape, [&](const Expr& size) { return checked(size); }));
    outputs_[index] =
        call_or_fail("output", concat(describe("output", code_->getArg(2), index, port), {shape}));
  }

  void emit(const host::Load& load) {
    Value* source = locate(load.source);
    for (size_t i = 0; i < load.symbols.size(); ++i) {
      const DType type = load.symbols[i].type();
      llvm::Type* stored = memory_type(ir_.getContext(), type);
      Value* value =
          ir_.CreateAlignedLoad(stored, ir_.CreateConstGEP1_64(stored, source, i), llvm::Align(1));
      expr_.bind(load.symbols[i], type == DType::Bool ? ir_.CreateIsNotNull(value) : value);
    }
  }

  void emit(const host::Copy& copy) {
    Value* target = ir_.CreatePtrAdd(locate(copy.target), checked(copy.target_offset));
    Value* source = locate(copy.source);
    ir_.CreateMemCpy(target, {}, source, {}, checked(copy.bytes));
  }

  void emit(const host::Swap& swap) {
    call_runtime(ir_, ir_.getVoidTy(), "swap",
                 {context_, ir_.getInt64(swap.first.index), ir_.getInt64(swap.second.index)});
  }

  void emit(const host::Assign& assign) {
    for (size_t i = 0; i < assign.symbols.size(); ++i)
      ir_.CreateStore(checked(assign.values[i]), cell_of(assign.symbols[i]));
  }

  void emit(const host::Branch& branch) {
    expr_.branch(
        checked(branch.condition), [&] { emit(branch.then); }, [&] { emit(branch.otherwise); });
    bind_from_cells(branch.binds);
  }

  void emit(const host::Repeat& repeat) {
    auto* test = llvm::BasicBlock::Create(ir_.getContext(), "test", code_);
    auto* turn = llvm::BasicBlock::Create(ir_.getContext(), "turn", code_);
    auto* after = llvm::BasicBlock::Create(ir_.getContext(), "after", code_);
    Value* limit = checked(repeat.limit);
    ir_.CreateStore(ir_.getInt64(0), cell_of(repeat.counter));
    ir_.CreateBr(test);

    // The test is the only way to the body and to what follows, so what it binds serves both.
    ir_.SetInsertPoint(test);
    bind_from_cells(concat(repeat.binds, {repeat.counter}));
    Value* goes_on = ir_.CreateICmpSLT(expr_(repeat.counter), limit);
    if (repeat.flag) goes_on = ir_.CreateAnd(goes_on, is_set(*repeat.flag));
    ir_.CreateCondBr(goes_on, turn, after);

    ir_.SetInsertPoint(turn);
    expr_.scoped([&] { emit(repeat.body); });
    ir_.CreateStore(ir_.CreateAdd(expr_(repeat.counter), ir_.getInt64(1)), cell_of(repeat.counter));
    ir_.CreateBr(test);
    ir_.SetInsertPoint(after);
  }

  /// Where a symbol's next value waits.
  Value* cell_of(const Expr& symbol) {
    Value*& cell = cells_[symbol];
    if (cell == nullptr) cell = new_local(1);
    return cell;
  }

  void bind_from_cells(const Exprs& symbols) {
    for (const Expr& symbol : symbols)
      expr_.bind(symbol, ir_.CreateLoad(ir_.getInt64Ty(), cell_of(symbol)));
  }

  Value* is_set(const host::Place& flag) {
    return ir_.CreateIsNotNull(ir_.CreateLoad(ir_.getInt8Ty(), locate(flag)));
  }

  void emit(const host::Call& call) {
    const loop::Function& function = program_.functions[call.function];
    if (function.scratch_bytes() != 0)
      call_or_fail("reserve_scratch", {context_, checked(function.scratch_bytes())});
    Value* tasks = checked(function.task.extent());
    Value* arguments = pass_numbers(
        concat(map(call.arguments, [&](const host::Place& place) { return locate(place); }),
               map(function.symbols, [&](const Expr& symbol) { return expr_(symbol); })));
    Value* kernel = hidden_function(module_, kernel_symbol(function),
                                    llvm::FunctionType::get(ir_.getVoidTy(), false));
    expr_.scoped([&] {
      Value* operations = expr_.unwatched(function.operations);
      Value* bytes = expr_.unwatched(function.bytes);
      if (is_profiled_)
        call_or_fail("begin_event", {context_, ir_.getInt64(call.number), operations, bytes});
      call_runtime(ir_, ir_.getVoidTy(), "launch",
                   {context_, kernel, arguments, tasks, operations, bytes});
      if (is_profiled_) call_runtime(ir_, ir_.getVoidTy(), "end_event", {context_});
    });

    // Allocating registers takes time quadratic in the calls of one block.
    auto* next = llvm::BasicBlock::Create(ir_.getContext(), "called", code_);
    ir_.CreateBr(next);
    ir_.SetInsertPoint(next);
  }

  void emit(const host::Check& check) { require(is_set(check.flag), check.message); }

  Value* locate(const host::Place& place) {
    switch (place.space) {
      case host::Place::Space::Input: return inputs_[place.index];
      case host::Place::Space::Output: return outputs_[place.index];
      case host::Place::Space::Slot:
        return ir_.CreatePtrAdd(arena_, ir_.CreateLoad(ir_.getInt64Ty(), offset_of(place.index)));
      case host::Place::Space::Block:
        return call_runtime(ir_, ir_.getPtrTy(), "block", {context_, ir_.getInt64(place.index)});
      default:
        // Added at run time: an offset within a relocation would limit the weights to 2 GB.
        return ir_.Insert(llvm::GetElementPtrInst::Create(
            ir_.getInt8Ty(), ir_.CreateFreeze(weights_), ir_.getInt64(place.index)));
    }
  }

  Arguments describe(std::string_view role, Value* tensors, size_t position, const Port& port) {
    return {context_,
            tensors,
            ir_.getInt64(position),
            ir_.CreateGlobalString(text("{} {}", role, quote(port.name))),
            ir_.getInt64(info(port.type.dtype).dlpack_code),
            ir_.getInt64(uint64_t{8} * byte_size(port.type.dtype)),
            ir_.getInt64(port.type.shape.size())};
  }

  /// An array of pointers and sizes, valid until the next.
  Value* pass_numbers(const Arguments& values) {
    for (size_t i = 0; i < values.size(); ++i)
      ir_.CreateStore(values[i], ir_.CreateConstGEP1_64(ir_.getInt64Ty(), numbers_, i));
    return numbers_;
  }

  Value* call_or_fail(const std::string& name, const Arguments& arguments) {
    Value* result = call_runtime(ir_, ir_.getPtrTy(), name, arguments);
    require(ir_.CreateIsNotNull(result), {});
    return result;
  }

  /// Stops the run if computing a size, or any before it, has overflowed.
  Value* checked(const Expr& size) {
    Value* value = expr_(size);
    Value* overflow = expr_.take_overflow();
    if (!llvm::isa<llvm::Constant>(overflow))
      require(ir_.CreateNot(overflow), Message("a size is too large"));
    return value;
  }

  void require(Value* holds, const Message& message) {
    auto* failure = llvm::BasicBlock::Create(ir_.getContext(), "failure", code_);
    auto* next = llvm::BasicBlock::Create(ir_.getContext(), "next", code_);
    ir_.CreateCondBr(holds, next, failure);
    ir_.SetInsertPoint(failure);
    expr_.scoped([&] {
      for (const Message::Part& part : message.parts()) {
        if (const auto* words = std::get_if<std::string>(&part)) {
          call_runtime(ir_, ir_.getVoidTy(), "say", {context_, ir_.CreateGlobalString(*words)});
        } else {
          call_runtime(ir_, ir_.getVoidTy(), "say_number", {context_, expr_(std::get<Expr>(part))});
        }
      }
    });
    expr_.take_overflow();
    ir_.CreateRet(call_runtime(ir_, ir_.getInt32Ty(), "status", {context_}));
    ir_.SetInsertPoint(next);
  }

  llvm::Module& module_;
  const host::Program& program_;
  bool is_profiled_;
  Ir ir_;
  ExprEmitter expr_;
  llvm::Function* code_ = nullptr;
  Value* context_ = nullptr;
  Value* numbers_ = nullptr;
  Value* weights_ = nullptr;
  Arguments inputs_;
  Arguments outputs_;
  Value* arena_ = nullptr;
  Value* offsets_ = nullptr;
  std::unordered_map<Expr, Value*> cells_;
};

}  // namespace

void emit_host(llvm::Module& module, const Library& library) {
  add_section(module, "tenon.description", kDescriptionSection, library.description);
  llvm::Function* program = HostEmitter(module, library).run();

  Ir ir(module.getContext());
  // Each exported function passes its arguments, and then `extra`, to the runtime's of that name.
  const auto forward = [&](const std::string& name, llvm::Type* result, size_t count,
                           const Arguments& extra) {
    llvm::Function* function =
        begin_function(ir, module, text("{}_{}", library.name, name), result, count);
    Arguments arguments;
    for (llvm::Argument& argument : function->args()) arguments.push_back(&argument);
    Value* value = call_runtime(ir, result, name, concat(arguments, extra));
    result->isVoidTy() ? ir.CreateRetVoid() : ir.CreateRet(value);
  };
  Value* features = ir.CreateGlobalString(library.target.features, "features", 0, &module);
  forward("create", ir.getInt32Ty(), 2,
          {features, ir.getInt64(library.program.inputs.size()),
           ir.getInt64(library.program.block_count + 1)});
  forward("run", ir.getInt32Ty(), 3, {program, ir.getInt64(library.program.outputs.size())});
  forward("release", ir.getVoidTy(), 1, {});
  forward("error", ir.getPtrTy(), 1, {});
  forward("pool", ir.getPtrTy(), 1, {});
  forward("destroy", ir.getVoidTy(), 1, {});
  if (library.is_profiled) forward("events", ir.getPtrTy(), 2, {});
}

}  // namespace tenon::codegen
