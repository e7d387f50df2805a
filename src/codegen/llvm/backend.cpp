#include "codegen/llvm/backend.h"

#include <atomic>

#include "codegen/llvm/emitters.h"
#include "codegen/llvm/linker.h"
#include "codegen/llvm/machine.h"
#include "support/parallel.h"
#include "support/text.h"

namespace tenon::codegen {
namespace {

/// The host module, and then those of the kernels, compiled in parallel.
std::vector<std::string> compile_modules(const Library& library, Form form) {
  // A constant, so that the library does not depend on the machine that compiles it.
  constexpr size_t kMostKernelModules = 16;
  const std::vector<loop::Function>& functions = library.program.functions;
  const size_t kernel_modules = std::min(functions.size(), kMostKernelModules);
  std::vector<std::string> outputs(kernel_modules + 1);
  std::atomic<int64_t> done = 0;
  parallel_for(std::ssize(outputs), [&](int64_t number) {
    const auto fill_host = [&](llvm::Module& module) { emit_host(module, library); };
    const auto fill_kernels = [&](llvm::Module& module) {
      for (size_t i = number - 1; i < functions.size(); i += kernel_modules) {
        if (functions[i].external.empty()) emit_kernel(module, functions[i], library.target);
      }
    };
    outputs[number] = number == 0
                          ? compile_module(library.target, Effort::Quick, form, fill_host)
                          : compile_module(library.target, Effort::Full, form, fill_kernels);
    library.progress("generate-code", ++done, std::ssize(outputs));
  });
  return outputs;
}

}  // namespace

std::string link_library(const Library& library) {
  return link_objects(compile_modules(library, Form::Object), library.target, library.linkages);
}

std::string print_llvm(const Library& library) {
  return join(compile_modules(library, Form::Ir), "\n");
}

std::string print_assembly(const Library& library) {
  return join(compile_modules(library, Form::Assembly), "\n");
}

}  // namespace tenon::codegen
