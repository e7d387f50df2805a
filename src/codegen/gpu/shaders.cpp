#include "codegen/gpu/shaders.h"

#include "codegen/source/writers.h"
#include "support/parallel.h"
#include "support/ranges.h"
#include "support/text.h"

namespace tenon::codegen {
namespace {

const source::Dialect& dialect_of(const Gpu& gpu) {
  return gpu.api == Api::Vulkan ? source::kGlsl : source::kOpenCl;
}

std::vector<std::string> sources_of(const host::Program& program, const Gpu& gpu) {
  return map(program.functions, [&](const loop::Function& one) {
    return text("\n// {}\n{}", one.name, write_kernel(one, dialect_of(gpu)));
  });
}

}  // namespace

std::string print_shaders(const host::Program& program, const Gpu& gpu) {
  return text("{}{}", dialect_of(gpu).prelude, join(sources_of(program, gpu), ""));
}

std::vector<std::string> build_shaders(const host::Program& program, const Gpu& gpu,
                                       const Progress& progress) {
  std::vector<std::string> shaders = sources_of(program, gpu);
  const std::string prelude(dialect_of(gpu).prelude);
  if (gpu.api == Api::OpenCl) {
    // The driver builds them as one program.
    if (!shaders.empty()) shaders[0].insert(0, prelude);
    return shaders;
  }
  parallel_for(std::ssize(shaders), [&](int64_t i) {
    shaders[i] = glsl_to_spirv(prelude + shaders[i]);
    progress("build-shaders", i, std::ssize(shaders));
  });
  return shaders;
}

}  // namespace tenon::codegen
