#include "codegen/llvm/machine.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <mutex>

#include "codegen/llvm/wasm_offsets.h"
#include "support/error.h"
#include "support/job.h"

namespace tenon::codegen {
namespace {

/// The templates have vectorised and unrolled already. What is left is to put accumulators in
/// registers, and to share and hoist the address arithmetic.
constexpr std::string_view kPasses =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),early-cse,"
    "adce)";

/// For WebAssembly, strength reduction runs early, so that `mark_wasm_offsets` can follow it.
constexpr std::string_view kWasmPasses = ",function(loop(loop-reduce))";

std::unique_ptr<llvm::TargetMachine> create_machine(const Target& target, Effort effort) {
  static std::once_flag initialised;
  std::call_once(initialised, [] {
    // By default, LLVM aborts when an allocation fails.
    llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
  });
  const llvm::Triple triple(target.triple());
  std::string failure;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, failure);
  if (backend == nullptr) internal_error("{}", failure);
  // The host program runs before the CPU's features are checked, so it uses no optional ones.
  const bool is_quick = effort == Effort::Quick;
  // Unoptimised WebAssembly passes every value through a local, and is far larger to download.
  const auto least = triple.isWasm() ? llvm::CodeGenOptLevel::Less : llvm::CodeGenOptLevel::None;
  return std::unique_ptr<llvm::TargetMachine>(backend->createTargetMachine(
      triple, is_quick ? target.processor.baseline_cpu : target.processor.cpu,
      is_quick ? "" : join(target.processor.cpu_extensions, ","), {}, llvm::Reloc::PIC_,
      llvm::CodeModel::Small, is_quick ? least : llvm::CodeGenOptLevel::Default));
}

/// Ends code generation between two passes, where LLVM's data are consistent.
struct StopGate : llvm::OptPassGate {
  bool isEnabled() const override { return true; }
  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef /*subject*/) const override {
    check_stop();
    return !has_reduced_strength || pass != "Loop Strength Reduction";
  }

  bool has_reduced_strength = false;
};

/// All that LLVM holds while it compiles one module.
class Compilation {
 public:
  Compilation(const Target& target, Effort effort) : machine_(create_machine(target, effort)) {
    context_.setOptPassGate(gate_);
    module_.setTargetTriple(machine_->getTargetTriple());
    module_.setDataLayout(machine_->createDataLayout());
  }

  std::string run(Effort effort, Form form, const std::function<void(llvm::Module&)>& fill) {
    context_.setDiscardValueNames(form != Form::Ir);
    fill(module_);
    for (llvm::Function& function : module_) follow_conventions(function);
    check_stop();
    if (llvm::verifyModule(module_, &stream_))
      internal_error("invalid LLVM IR: {}", std::string(output_));
    if (effort == Effort::Full) optimize();
    if (form == Form::Ir) {
      module_.print(stream_, nullptr);
    } else {
      const auto type = form == Form::Object ? llvm::CodeGenFileType::ObjectFile
                                             : llvm::CodeGenFileType::AssemblyFile;
      ensure(!machine_->addPassesToEmitFile(emitter_, stream_, nullptr, type),
             "LLVM can write the file");
      emitter_.run(module_);
    }
    return std::string(output_);
  }

 private:
  /// Windows walks a stack by each function's unwind table, and macOS by its frame record.
  void follow_conventions(llvm::Function& function) const {
    const llvm::Triple& triple = module_.getTargetTriple();
    if (function.isDeclaration()) return;
    if (triple.isOSWindows()) function.setUWTableKind(llvm::UWTableKind::Default);
    if (triple.isOSDarwin()) function.addFnAttr("frame-pointer", "non-leaf");
  }

  void optimize() {
    callbacks_.registerShouldRunOptionalPassCallback(
        [](llvm::StringRef, const llvm::Any&) { return !is_stopping(); });
    llvm::PassBuilder builder(machine_.get(), {}, {}, &callbacks_);
    builder.registerLoopAnalyses(loops_);
    builder.registerFunctionAnalyses(functions_);
    builder.registerCGSCCAnalyses(components_);
    builder.registerModuleAnalyses(modules_);
    builder.crossRegisterProxies(loops_, functions_, components_, modules_);
    const bool is_wasm = module_.getTargetTriple().isWasm();
    const std::string passes = text("{}{}", kPasses, is_wasm ? kWasmPasses : "");
    if (llvm::Error failure = builder.parsePassPipeline(optimizer_, passes)) {
      internal_error("{}", llvm::toString(std::move(failure)));
    }
    optimizer_.run(module_, modules_);
    // Code generation changes the module behind the analyses' backs.
    modules_.clear();
    gate_.has_reduced_strength = is_wasm;
    if (is_wasm) std::ranges::for_each(module_, mark_wasm_offsets);
    check_stop();
  }

  std::unique_ptr<llvm::TargetMachine> machine_;
  StopGate gate_;
  llvm::LLVMContext context_;
  llvm::Module module_{"tenon", context_};
  llvm::SmallString<0> output_;
  llvm::raw_svector_ostream stream_{output_};
  llvm::PassInstrumentationCallbacks callbacks_;
  llvm::LoopAnalysisManager loops_;
  llvm::FunctionAnalysisManager functions_;
  llvm::CGSCCAnalysisManager components_;
  llvm::ModuleAnalysisManager modules_;
  llvm::ModulePassManager optimizer_;
  llvm::legacy::PassManager emitter_;
};

}  // namespace

std::string compile_module(const Target& target, Effort effort, Form form,
                           const std::function<void(llvm::Module&)>& fill) {
  auto compilation = std::make_unique<Compilation>(target, effort);
  try {
    return compilation->run(effort, form, fill);
  } catch (const std::bad_alloc&) {
    // LLVM is built without exceptions, so its data may be half changed, and unsafe to free.
    std::ignore = compilation.release();
    throw;
  }
}

}  // namespace tenon::codegen
