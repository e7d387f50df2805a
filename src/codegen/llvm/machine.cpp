#include "codegen/llvm/machine.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <mutex>

#include "support/error.h"

namespace tenon::codegen {
namespace {

/// The templates have vectorised and unrolled already. What is left is to put accumulators in
/// registers, and to share and hoist the arithmetic of positions.
constexpr std::string_view kPasses =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),early-cse,"
    "adce)";

std::unique_ptr<llvm::TargetMachine> create_machine(const Target& target, Effort effort) {
  static std::once_flag initialised;
  std::call_once(initialised, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
  });
  const llvm::Triple triple(text("{}-unknown-linux-gnu", target.architecture));
  std::string failure;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, failure);
  if (backend == nullptr) internal_error("{}", failure);
  // The host program runs before the CPU's features are checked, so it uses none.
  const bool is_quick = effort == Effort::Quick;
  return std::unique_ptr<llvm::TargetMachine>(backend->createTargetMachine(
      triple, is_quick ? target.baseline_cpu : target.cpu,
      is_quick ? "" : join(target.cpu_extensions, ","), {}, llvm::Reloc::PIC_,
      llvm::CodeModel::Small,
      is_quick ? llvm::CodeGenOptLevel::None : llvm::CodeGenOptLevel::Default));
}

void optimize(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(components);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  if (llvm::Error failure = builder.parsePassPipeline(passes, kPasses)) {
    internal_error("{}", llvm::toString(std::move(failure)));
  }
  passes.run(module, modules);
}

}  // namespace

std::string compile_module(const Target& target, Effort effort, Form form,
                           const std::function<void(llvm::Module&)>& fill) {
  const auto machine = create_machine(target, effort);
  llvm::LLVMContext context;
  context.setDiscardValueNames(form != Form::Ir);
  llvm::Module module("tenon", context);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  fill(module);

  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  if (llvm::verifyModule(module, &stream))
    internal_error("invalid LLVM IR: {}", std::string(output));
  if (effort == Effort::Full) optimize(module, *machine);
  if (form == Form::Ir) {
    module.print(stream, nullptr);
  } else {
    llvm::legacy::PassManager passes;
    const auto type = form == Form::Object ? llvm::CodeGenFileType::ObjectFile
                                           : llvm::CodeGenFileType::AssemblyFile;
    ensure(!machine->addPassesToEmitFile(passes, stream, nullptr, type), "LLVM can write the file");
    passes.run(module);
  }
  return std::string(output);
}

}  // namespace tenon::codegen
