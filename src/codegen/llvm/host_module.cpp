#include "codegen/llvm/host_module.h"

#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>

#include "codegen/llvm/emitters.h"
#include "codegen/llvm/expr_emitter.h"
#include "runtime/seal.h"
#include "support/elf.h"
#include "support/ranges.h"

namespace tenon::codegen {
namespace {

using host::Address;
using llvm::Value;

void emit_helper(HostModule& host, const host::Helper& helper) {
  llvm::IRBuilder<>& ir = host.ir;
  const llvm::Function* function =
      host.begin_function(symbol_for(helper.name, host.variant), ir.getInt64Ty(), 1);
  ExprEmitter expr(ir);
  for (size_t i = 0; i < helper.parameters.size(); ++i) {
    const Expr& parameter = helper.parameters[i];
    expr.bind(parameter,
              ir.CreateLoad(register_type(ir.getContext(), parameter.type()),
                            ir.CreateConstGEP1_64(ir.getInt64Ty(), function->getArg(0), i)));
  }
  Value* value = expr(helper.value);
  ir.CreateRet(
      ir.CreateZExt(ir.CreateBitCast(value, ir.getIntNTy(value->getType()->getScalarSizeInBits())),
                    ir.getInt64Ty()));
}

/// A `runtime::DeviceProgram`, or null.
llvm::Constant* describe_device(HostModule& host, const Library& library) {
  llvm::IRBuilder<>& ir = host.ir;
  const host::Program& program = library.variants[0].program;
  if (!program.is_on_device) return llvm::ConstantPointerNull::get(ir.getPtrTy());
  std::vector<llvm::Constant*> shaders;
  for (size_t i = 0; i < program.functions.size(); ++i) {
    const loop::Function& function = program.functions[i];
    const std::string& code = library.shaders[i];
    auto* data = llvm::cast<llvm::GlobalVariable>(host.add_data(
        text("shader{}", i), llvm::ConstantDataArray::getString(ir.getContext(), code)));
    data->setAlignment(llvm::Align(8));
    shaders.push_back(llvm::ConstantStruct::getAnon(
        {host.address({Address::Of::Text, function.name}), data, ir.getInt64(code.size()),
         ir.getInt64(function.arguments.size() + (function.scratch_bytes() != 0 ? 1 : 0)),
         ir.getInt64(function.symbols.size()),
         ir.getInt64(function.external.empty() ? function.thread.extent().bounds().high : 0),
         ir.getInt64(function.bytes_in(loop::Buffer::Space::Shared))}));
  }
  return host.add_data(
      "device",
      llvm::ConstantStruct::getAnon(
          {host.address({Address::Of::Runtime, "tenon_device_open"}),
           host.add_data("shaders", llvm::ConstantStruct::getAnon(ir.getContext(), shaders)),
           ir.getInt64(shaders.size()), host.address({Address::Of::Weights, ""}),
           ir.getInt64(library.weight_bytes)}));
}

/// One of `runtime::Program::checks`.
llvm::Constant* emit_seal_check(HostModule& host, const Library& library) {
  llvm::IRBuilder<>& ir = host.ir;
  llvm::Function* function =
      host.begin_function(symbol_for("check_seal", host.variant), ir.getPtrTy(), 0);
  const int64_t bytes = round_up(library.weight_bytes, runtime::kSealAlignment);
  ir.CreateRet(host.call_runtime(ir.getPtrTy(), "check_seal",
                                 {host.address({Address::Of::Weights, ""}), ir.getInt64(bytes)}));
  return function;
}

/// Gives the `runtime::Program` of the module's present variant.
llvm::Constant* emit_program(HostModule& host, const Library& library, llvm::Constant* lesser) {
  const auto& [target, program] = library.variants[host.variant];
  const host::Bytecode bytecode = host::assemble(program, library.is_profiled);
  for (const host::Helper& helper : bytecode.helpers) emit_helper(host, helper);
  llvm::Function* step =
      host.begin_function(symbol_for("program", host.variant), host.ir.getInt32Ty(), 2);
  (library.runs_in_vm ? embed_bytecode : translate_bytecode)(host, bytecode);

  const auto is_external = [](const loop::Function& one) { return !one.external.empty(); };
  const std::vector<loop::Function>& functions = program.functions;
  std::vector<llvm::Constant*> checks{emit_seal_check(host, library)};
  for (const offload::Linkage& linkage : library.linkages) {
    if (!linkage.check.empty())
      checks.push_back(host.address({Address::Of::Runtime, linkage.check}));
  }
  checks.push_back(llvm::ConstantPointerNull::get(host.ir.getPtrTy()));
  Integers routines;
  for (const runtime::Routine& one : bytecode.routines)
    routines.insert(routines.end(),
                    {one.register_count, one.block_count, one.input_count, one.output_count});
  return host.add_data(
      "outline",
      llvm::ConstantStruct::getAnon(
          {step,
           host.add_data("routines", llvm::ConstantDataArray::get(host.ir.getContext(), routines)),
           host.ir.getInt64(program.entry_count), host.ir.getInt64(bytecode.longest_list()),
           host.ir.getInt64(std::ranges::any_of(functions, is_external) ? functions.size() : 0),
           host.add_data("checks",
                         llvm::ConstantArray::get(
                             llvm::ArrayType::get(host.ir.getPtrTy(), checks.size()), checks)),
           host.address({Address::Of::Text, target.processor.features}), lesser,
           describe_device(host, library)}));
}

std::vector<std::string> emit_interface(HostModule& host, const Library& library,
                                        llvm::Constant* program) {
  llvm::IRBuilder<>& ir = host.ir;
  std::vector<std::string> functions;
  // Each passes its arguments, and then `extra`, to the runtime's function of that name.
  const auto forward = [&](const std::string& name, llvm::Type* result, size_t count,
                           const std::vector<Value*>& extra, const std::string& suffix = "") {
    functions.push_back(name + suffix);
    llvm::Function* function =
        host.begin_function(hidden_symbol(library.name, functions.back()), result, count);
    std::vector<Value*> arguments;
    for (llvm::Argument& argument : function->args()) arguments.push_back(&argument);
    Value* value = host.call_runtime(result, name, concat(arguments, extra));
    result->isVoidTy() ? ir.CreateRetVoid() : ir.CreateRet(value);
  };
  const host::Program& best = library.variants[0].program;
  forward("create", ir.getInt32Ty(), 2, {program});
  forward("run", ir.getInt32Ty(), 3, {ir.getInt64(0)});
  for (size_t entry = 0; entry < best.entry_count; ++entry) {
    const std::string& name = best.routines[entry].name;
    if (!name.empty()) forward("run", ir.getInt32Ty(), 3, {ir.getInt64(entry)}, "_" + name);
  }
  forward("release", ir.getVoidTy(), 1, {});
  forward("error", ir.getPtrTy(), 1, {});
  forward("pool", ir.getPtrTy(), 1, {});
  forward("destroy", ir.getVoidTy(), 1, {});
  if (library.is_profiled) forward("events", ir.getPtrTy(), 2, {});
  if (library.is_profiled && best.is_on_device) forward("devices", ir.getPtrTy(), 0, {});
  return functions;
}

}  // namespace

HostModule::HostModule(llvm::Module& module) : module(module), ir(module.getContext()) {}

llvm::Constant* HostModule::constant(const host::Operand& operand) {
  if (const auto* number = std::get_if<int64_t>(&operand)) return ir.getInt64(*number);
  return llvm::ConstantExpr::getPtrToInt(address(std::get<Address>(operand)), ir.getInt64Ty());
}

llvm::Constant* HostModule::address(const Address& address) {
  if (address.of == Address::Of::Text) {
    llvm::Constant*& known = texts_[address.name];
    return known != nullptr ? known
                            : known = ir.CreateGlobalString(address.name, "text", 0, &module);
  }
  if (address.of == Address::Of::Weights) return module.getNamedGlobal(kWeightsSymbol);
  const std::string symbol =
      address.of == Address::Of::Runtime ? address.name : symbol_for(address.name, variant);
  auto* function =
      llvm::cast<llvm::Function>(module.getOrInsertFunction(symbol, ir.getVoidTy()).getCallee());
  function->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return function;
}

llvm::Function* HostModule::begin_function(const std::string& name, llvm::Type* result,
                                           size_t pointers) {
  auto* type =
      llvm::FunctionType::get(result, std::vector<llvm::Type*>(pointers, ir.getPtrTy()), false);
  auto* function = llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, name, module);
  function->setVisibility(llvm::GlobalValue::HiddenVisibility);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  ir.SetInsertPoint(llvm::BasicBlock::Create(ir.getContext(), "entry", function));
  return function;
}

Value* HostModule::call(llvm::Type* result, const Address& function,
                        const std::vector<Value*>& arguments) {
  return ir.CreateCall(llvm::FunctionType::get(result, map(arguments, &Value::getType), false),
                       address(function), arguments);
}

Value* HostModule::call_runtime(llvm::Type* result, const std::string& name,
                                const std::vector<Value*>& arguments) {
  return call(result, {Address::Of::Runtime, "tenon_" + name}, arguments);
}

llvm::Constant* HostModule::add_data(const std::string& name, llvm::Constant* data) {
  auto* global = llvm::cast<llvm::GlobalVariable>(
      module.getOrInsertGlobal(symbol_for(name, variant), data->getType()));
  global->setInitializer(data);
  global->setConstant(true);
  global->setLinkage(llvm::GlobalValue::InternalLinkage);
  return global;
}

void HostModule::add_section(std::string_view symbol, std::string_view section,
                             const std::string& contents) {
  llvm::Constant* data = llvm::ConstantDataArray::getString(module.getContext(), contents, false);
  auto* global =
      llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(symbol, data->getType()));
  global->setInitializer(data);
  global->setConstant(true);
  global->setSection(section);
  global->setVisibility(llvm::GlobalValue::HiddenVisibility);
  llvm::appendToUsed(module, {global});
}

std::vector<std::string> emit_host(llvm::Module& module, const Library& library) {
  HostModule host(module);
  host.add_section("tenon.description", kDescriptionSection, library.description);
  host.add_section(kWeightsSymbol, kWeightsSection, " ");
  llvm::Constant* program = llvm::ConstantPointerNull::get(host.ir.getPtrTy());
  for (host.variant = library.variants.size(); host.variant-- > 0;)
    program = emit_program(host, library, program);
  return emit_interface(host, library, program);
}

}  // namespace tenon::codegen
