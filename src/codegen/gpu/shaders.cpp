#include "codegen/gpu/shaders.h"

#include "codegen/source/writers.h"
#include "support/parallel.h"
#include "support/ranges.h"
#include "support/text.h"

namespace tenon::codegen {
namespace {

const source::Dialect& dialect_of(const Device& gpu) {
  if (gpu.api == Api::Cuda) return source::kCuda;
  return gpu.api == Api::Vulkan ? source::kGlsl : source::kOpenCl;
}

std::vector<std::string> sources_of(const host::Program& program, const Device& gpu) {
  return map(program.functions, [&](const loop::Function& one) {
    if (!one.external.empty()) return std::string();
    return text("\n// {}\n{}", one.name, write_kernel(one, dialect_of(gpu)));
  });
}

/// Compiles a cubin for each architecture, and then PTX for later ones.
std::vector<CudaImage> cuda_images(const host::Program& program, const Device& gpu) {
  const std::string source = print_shaders(program, gpu);
  auto names = map(gpu.architectures, [](int number) { return text("sm_{}", number); });
  names.push_back(text("compute_{}", gpu.architectures.back()));
  std::vector<CudaImage> images(names.size());
  parallel_for(std::ssize(names), [&](int64_t i) { images[i] = compile_cuda(source, names[i]); });
  return images;
}

/// Concatenates the images. Each follows its size as an int64, and is padded to a multiple of 8
/// bytes.
std::string serialize(const std::vector<CudaImage>& images) {
  return join(images, "", [](const CudaImage& image) {
    const int64_t size = round_up(std::ssize(image.code), sizeof size);
    std::string bytes = std::string(reinterpret_cast<const char*>(&size), sizeof size) + image.code;
    bytes.resize(sizeof size + size);
    return bytes;
  });
}

}  // namespace

std::string print_ptx(const host::Program& program, const Device& gpu) {
  const std::vector<CudaImage> images = cuda_images(program, gpu);
  return join(images, "", [](const CudaImage& image) { return image.log; }) +
         images.back().code.c_str();  // NOLINT(*-cstr)
}

std::string print_shaders(const host::Program& program, const Device& gpu) {
  return text("{}{}", dialect_of(gpu).prelude, join(sources_of(program, gpu), ""));
}

std::vector<std::string> build_shaders(const host::Program& program, const Device& gpu,
                                       const Progress& progress) {
  if (gpu.api == Api::Cuda) {
    std::vector<std::string> shaders(program.functions.size());
    if (!shaders.empty()) shaders[0] = serialize(cuda_images(program, gpu));
    return shaders;
  }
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
