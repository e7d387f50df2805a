#include "codegen/llvm/host_module.h"

#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>

#include <span>

#include "codegen/llvm/emitters.h"
#include "codegen/llvm/expr_emitter.h"
#include "codegen/web/module.h"
#include "loader/language_plan.h"
#include "loader/session_table.h"
#include "runtime/seal.h"
#include "support/elf.h"
#include "support/ranges.h"

namespace tenon::codegen {
namespace {

using host::Address;
using llvm::Value;
using runtime::Function;

constexpr runtime::Signature kHelperSignature = runtime::kSignature<int64_t (*)(const int64_t*)>;
constexpr runtime::Signature kCheckSignature = runtime::kSignature<runtime::SetupCheck>;

llvm::Function* declare(llvm::Module& module, const std::string& symbol,
                        const runtime::Signature& signature) {
  auto* function = llvm::cast<llvm::Function>(
      module.getOrInsertFunction(symbol, function_type(module.getContext(), signature))
          .getCallee());
  function->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return function;
}

void emit_helper(HostModule& host, const host::Helper& helper) {
  llvm::IRBuilder<>& ir = host.ir;
  const llvm::Function* function =
      host.begin_function(symbol_for(helper.name, host.variant), kHelperSignature);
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

/// Emits a `runtime::DeviceProgram`, or returns null for a CPU.
llvm::Constant* describe_device(HostModule& host, const Library& library,
                                const Integers& weight_offsets) {
  llvm::IRBuilder<>& ir = host.ir;
  if (!library.variants[0].program.is_on_device)
    return llvm::ConstantPointerNull::get(ir.getPtrTy());
  std::vector<llvm::Constant*> shaders;
  for (const Shader& shader : library.shaders) {
    auto* code = llvm::cast<llvm::GlobalVariable>(
        host.add_data(text("shader{}", shaders.size()),
                      llvm::ConstantDataArray::getString(ir.getContext(), shader.code)));
    code->setAlignment(llvm::Align(8));
    shaders.push_back(llvm::ConstantStruct::getAnon(
        {host.text_address(shader.name), code, ir.getInt64(shader.code.size()),
         ir.getInt64(shader.addresses), ir.getInt64(shader.words), ir.getInt64(shader.threads),
         ir.getInt64(shader.shared_bytes)}));
  }
  return host.add_data(
      "device",
      llvm::ConstantStruct::getAnon(
          {host.constant(Function::DeviceOpen),
           host.add_data("shaders", llvm::ConstantStruct::getAnon(ir.getContext(), shaders)),
           ir.getInt64(shaders.size()), host.weights_address(), ir.getInt64(library.weight_bytes),
           host.add_data("offsets", llvm::ConstantDataArray::get(ir.getContext(), weight_offsets)),
           ir.getInt64(weight_offsets.size())}));
}

/// Emits the `runtime::SetupCheck` that samples the weights.
llvm::Constant* emit_seal_check(HostModule& host, const Library& library) {
  llvm::IRBuilder<>& ir = host.ir;
  llvm::Function* function =
      host.begin_function(symbol_for("check_seal", host.variant), kCheckSignature);
  const int64_t bytes = round_up(library.weight_bytes, runtime::kSealAlignment);
  ir.CreateRet(host.call(Function::CheckSeal, {host.weights_address(), ir.getInt64(bytes)}));
  return function;
}

/// Emits the `runtime::Program` of the module's present variant.
llvm::Constant* emit_program(HostModule& host, const Library& library, llvm::Constant* fallback) {
  const auto& [target, program] = library.variants[host.variant];
  const host::Bytecode bytecode = host::assemble(program, library.is_profiled);
  for (const host::Helper& helper : bytecode.helpers) emit_helper(host, helper);
  llvm::Function* step = host.begin_function(symbol_for("program", host.variant), kStepSignature);
  (library.runs_in_vm ? embed_bytecode : translate_bytecode)(host, bytecode);

  const auto is_external = [](const loop::Function& one) { return !one.external.empty(); };
  const std::vector<loop::Function>& functions = program.functions;
  std::vector<llvm::Constant*> checks{emit_seal_check(host, library)};
  for (const offload::Linkage& linkage : library.linkages) {
    if (!linkage.check.empty())
      checks.push_back(declare(host.module, linkage.check, kCheckSignature));
  }
  checks.push_back(llvm::ConstantPointerNull::get(host.ir.getPtrTy()));
  Integers routines;
  for (const runtime::Routine& one : bytecode.routines)
    routines.insert(routines.end(),
                    {one.register_count, one.buffer_count, one.input_count, one.output_count});
  return host.add_data(
      "tables",
      llvm::ConstantStruct::getAnon(
          {step,
           host.add_data("routines", llvm::ConstantDataArray::get(host.ir.getContext(), routines)),
           host.ir.getInt64(program.entry_count), host.ir.getInt64(bytecode.longest_list()),
           host.ir.getInt64(std::ranges::any_of(functions, is_external) ? functions.size() : 0),
           host.add_data("checks",
                         llvm::ConstantArray::get(
                             llvm::ArrayType::get(host.ir.getPtrTy(), checks.size()), checks)),
           host.text_address(target.processor.features), fallback,
           describe_device(host, library, bytecode.weight_offsets)}));
}

/// Emits a `runtime::SessionEntry`.
llvm::Constant* describe_session(HostModule& host, const host::Program& program,
                                 const SessionTable& table) {
  llvm::IRBuilder<>& ir = host.ir;
  const runtime::SessionPlan& plan = table.plan();
  const auto words = [&](const Integers& numbers) {
    return llvm::ConstantDataArray::get(ir.getContext(), numbers);
  };
  const std::string name = text("session{}", table.entry);
  std::vector<llvm::Constant*> ports;
  for (const runtime::SessionPort& port : std::span(plan.inputs, plan.input_count)) {
    ports.push_back(
        llvm::ConstantStruct::getAnon({host.text_address(port.label),
                                       host.add_data(text("{}.shape{}", name, ports.size()),
                                                     words({port.shape, port.shape + port.rank})),
                                       words({port.rank, port.code, port.bits, port.presence,
                                              port.source, port.cache, port.axis, port.spans})}));
  }
  const auto routine = [&](runtime::Variant variant) {
    return std::ranges::find(program.routines, variant_name(table.entry, variant),
                             &host::Routine::name) -
           program.routines.begin();
  };
  return host.add_data(
      name, llvm::ConstantStruct::getAnon(
                {host.add_data(name + ".ports", llvm::ConstantStruct::getAnon(ports)),
                 words({plan.input_count, plan.output_count, plan.cache_count,
                        plan.overwritten_count, static_cast<int64_t>(table.entry),
                        routine(runtime::Variant::InPlace), routine(runtime::Variant::Spans),
                        std::ssize(table.given_inputs), std::ssize(table.shown_outputs)})}));
}

/// Emits the functions of the C API, and returns their names without the model's.
std::vector<std::string> emit_interface(HostModule& host, const Library& library,
                                        llvm::Constant* program) {
  llvm::IRBuilder<>& ir = host.ir;
  std::vector<std::string> names;
  // Each passes its arguments, and then `last` if there is one, to a function of the runtime.
  const auto forward = [&](const std::string& name, Function callee, Value* last = nullptr) {
    names.push_back(name);
    runtime::Signature signature = info(callee).signature;
    if (last != nullptr) --signature.parameter_count;
    llvm::Function* function = host.begin_function(hidden_symbol(name), signature);
    // On macOS, an alias of a hidden symbol cannot be exported.
    if (host.module.getTargetTriple().isOSBinFormatMachO())
      function->setVisibility(llvm::GlobalValue::DefaultVisibility);
    std::vector<Value*> arguments;
    for (llvm::Argument& argument : function->args()) arguments.push_back(&argument);
    if (last != nullptr) arguments.push_back(last);
    Value* value = host.call(callee, arguments);
    value->getType()->isVoidTy() ? ir.CreateRetVoid() : ir.CreateRet(value);
  };
  const host::Program& best = library.variants[0].program;
  forward("create", Function::Create, program);
  if (const auto plan = language_plan_of(library.description)) {
    // Its entry trusts its inputs, so only the runtime may call it.
    const Integers fields{plan->vocabulary, plan->context, plan->longest_context, plan->cache_bits,
                          plan->cache_width};
    forward("sequence_create", Function::CreateSequence,
            host.add_data("language", llvm::ConstantDataArray::get(ir.getContext(), fields)));
    forward("sequence_length", Function::SequenceLength);
    forward("sequence_rewind", Function::RewindSequence);
    forward("sequence_feed", Function::Feed);
    forward("sequence_destroy", Function::DestroySequence);
  } else {
    forward("run", Function::Run, ir.getInt64(0));
  }
  for (size_t entry = 0; entry < best.entry_count; ++entry) {
    const std::string& name = best.routines[entry].name;
    if (!name.empty()) forward("run_" + name, Function::Run, ir.getInt64(entry));
  }
  forward("release", Function::Release);
  forward("error", Function::Error);
  forward("pool", Function::Pool);
  forward("destroy", Function::Destroy);
  const std::vector<SessionTable> sessions = exported_sessions(library.description);
  for (const SessionTable& table : sessions) {
    llvm::Constant* entry = describe_session(host, best, table);
    if (table.entry == 0) forward("session_create", Function::CreateSession, entry);
    if (!table.entry_name.empty())
      forward("session_create_" + table.entry_name, Function::CreateSession, entry);
  }
  if (!sessions.empty()) {
    forward("session_run", Function::RunSession);
    forward("session_state", Function::ReadSession);
    forward("session_destroy", Function::DestroySession);
  }
  if (library.is_profiled) forward("events", Function::Events);
  if (library.is_profiled && best.is_on_device) forward("devices", Function::Devices);
  return names;
}

}  // namespace

llvm::FunctionType* function_type(llvm::LLVMContext& context, const runtime::Signature& signature) {
  const auto type_of = [&](runtime::ValueType type) -> llvm::Type* {
    switch (type) {
      case runtime::ValueType::Void: return llvm::Type::getVoidTy(context);
      case runtime::ValueType::Int32: return llvm::Type::getInt32Ty(context);
      case runtime::ValueType::Int64: return llvm::Type::getInt64Ty(context);
      default: return llvm::PointerType::get(context, 0);
    }
  };
  const std::span parameters(signature.parameters, signature.parameter_count);
  return llvm::FunctionType::get(type_of(signature.result), map(parameters, type_of), false);
}

llvm::Function* declare(llvm::Module& module, Function function) {
  return declare(module, info(function).symbol, info(function).signature);
}

HostModule::HostModule(llvm::Module& module, const Platform& platform)
    : module(module), ir(module.getContext()), weights_(declare_weights(platform)) {}

/// `linker.cpp` says how each format gets its weights.
llvm::Constant* HostModule::declare_weights(const Platform& platform) {
  if (platform.format == Platform::Format::Elf)
    return add_section(kWeightsSymbol, kWeightsSection, " ");
  if (platform.format == Platform::Format::Wasm)
    return llvm::ConstantExpr::getIntToPtr(ir.getInt32(web::kWeightsAddress), ir.getPtrTy());
  llvm::GlobalVariable* weights = module.getOrInsertGlobal(
      platform.format == Platform::Format::MachO ? kMachOWeightsSymbol : kWeightsSymbol,
      ir.getInt8Ty());
  weights->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return weights;
}

llvm::Constant* HostModule::constant(const host::Operand& operand) {
  if (const auto* number = std::get_if<int64_t>(&operand)) return ir.getInt64(*number);
  if (const auto* function = std::get_if<Function>(&operand)) return declare(module, *function);
  const auto& [of, name] = std::get<Address>(operand);
  switch (of) {
    case Address::Of::Weights: return weights_address();
    case Address::Of::Text: return text_address(name);
    case Address::Of::Kernel:
      return declare(module, symbol_for(name, variant), runtime::kSignature<runtime::Kernel>);
    case Address::Of::Helper: return declare(module, symbol_for(name, variant), kHelperSignature);
    default: return declare(module, name, runtime::kSignature<TenonRegion>);
  }
}

llvm::Constant* HostModule::text_address(const std::string& text) {
  llvm::Constant*& known = texts_[text];
  return known != nullptr ? known : known = ir.CreateGlobalString(text, "text", 0, &module);
}

llvm::Function* HostModule::begin_function(const std::string& name,
                                           const runtime::Signature& signature) {
  llvm::Function* function = declare(module, name, signature);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  ir.SetInsertPoint(llvm::BasicBlock::Create(ir.getContext(), "entry", function));
  return function;
}

Value* HostModule::call(Function function, const std::vector<Value*>& arguments) {
  return ir.CreateCall(declare(module, function), arguments);
}

llvm::Constant* HostModule::add_data(const std::string& name, llvm::Constant* data) {
  auto* global = llvm::cast<llvm::GlobalVariable>(
      module.getOrInsertGlobal(symbol_for(name, variant), data->getType()));
  global->setInitializer(data);
  global->setConstant(true);
  global->setLinkage(llvm::GlobalValue::InternalLinkage);
  return global;
}

llvm::Constant* HostModule::add_section(std::string_view symbol, std::string_view section,
                                        const std::string& contents) {
  llvm::Constant* data = llvm::ConstantDataArray::getString(module.getContext(), contents, false);
  auto* global =
      llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(symbol, data->getType()));
  global->setInitializer(data);
  global->setConstant(true);
  global->setSection(section);
  global->setVisibility(llvm::GlobalValue::HiddenVisibility);
  llvm::appendToUsed(module, {global});
  return global;
}

std::vector<std::string> emit_host(llvm::Module& module, const Library& library) {
  const Platform& platform = library.variants[0].target.platform;
  HostModule host(module, platform);
  if (!platform.description_section.empty())
    host.add_section("tenon.description", platform.description_section, library.description);
  llvm::Constant* program = llvm::ConstantPointerNull::get(host.ir.getPtrTy());
  for (host.variant = library.variants.size(); host.variant-- > 0;)
    program = emit_program(host, library, program);
  return emit_interface(host, library, program);
}

}  // namespace tenon::codegen
