#include "codegen/llvm/backend.h"

#include <atomic>

#include "codegen/llvm/emitters.h"
#include "support/parallel.h"

namespace tenon::codegen {

Objects compile_objects(const Library& library, Form form) {
  // The limit is a constant, so that the library does not depend on the machine that compiles it.
  constexpr size_t kMostKernelModules = 16;
  std::vector<std::pair<size_t, size_t>> shares;
  for (size_t variant = 0; variant < library.variants.size(); ++variant) {
    const host::Program& program = library.variants[variant].program;
    const size_t count = program.is_on_device ? 0 : program.functions.size();
    for (size_t first = 0; first < std::min(count, kMostKernelModules); ++first)
      shares.emplace_back(variant, first);
  }
  const auto compile_kernels = [&](size_t variant, size_t first) {
    const Target& target = library.variants[variant].target;
    const std::vector<loop::Function>& functions = library.variants[variant].program.functions;
    return compile_module(target, Effort::Full, form, [&](llvm::Module& module) {
      for (size_t i = first; i < functions.size(); i += kMostKernelModules) {
        if (functions[i].external.empty())
          emit_kernel(module, symbol_for(functions[i].name, variant), functions[i], target);
      }
    });
  };
  std::vector<std::string> outputs(shares.size() + 1);
  std::vector<std::string> interface;
  std::atomic<int64_t> done = 0;
  parallel_for(std::ssize(outputs), [&](int64_t number) {
    const auto fill_host = [&](llvm::Module& module) { interface = emit_host(module, library); };
    outputs[number] =
        number == 0 ? compile_module(library.variants[0].target, Effort::Quick, form, fill_host)
                    : std::apply(compile_kernels, shares[number - 1]);
    library.progress("generate-code", ++done, std::ssize(outputs));
  });
  return {library.name,
          std::move(interface),
          library.variants[0].target.platform,
          library.variants[0].target.runtime_folder(),
          std::move(outputs),
          library.linkages};
}

}  // namespace tenon::codegen
