#include "codegen/gpu/shaders.h"

#include "codegen/gpu/compilers.h"
#include "codegen/source/writers.h"
#include "runtime/abi.h"
#include "support/parallel.h"
#include "support/ranges.h"
#include "support/text.h"

namespace tenon::codegen {
namespace {

/// `runtime/abi.h` describes its arguments.
constexpr std::string_view kGather = R"(
extern "C" __global__ void __launch_bounds__(256, 1) tenon_gather(
    uint8_t* to, const uint8_t* from, uint64_t count, int64_t bytes, uint64_t n0, int64_t s0,
    uint64_t n1, int64_t s1, uint64_t n2, int64_t s2, uint64_t n3, int64_t s3, uint64_t n4, int64_t s4) {
  const uint64_t i0 = (uint64_t)blockIdx.x * 256 + threadIdx.x;
  if (i0 >= count) return;
  const uint64_t i1 = i0 / n0, i2 = i1 / n1, i3 = i2 / n2, i4 = i3 / n3;
  from += (int64_t)((i0 - i1 * n0) * s0 + (i1 - i2 * n1) * s1 + (i2 - i3 * n2) * s2 + (i3 - i4 * n3) * s3 + i4 * s4);
  if (bytes == 1) to[i0] = *from;
  if (bytes == 2) ((uint16_t*)to)[i0] = *(const uint16_t*)from;
  if (bytes == 4) ((uint32_t*)to)[i0] = *(const uint32_t*)from;
  if (bytes == 8) ((uint64_t*)to)[i0] = *(const uint64_t*)from;
}
)";
static_assert(runtime::kGatherAxes == 5 && runtime::kGatherThreads == 256);

const source::Dialect& dialect_of(const Device& gpu) {
  if (gpu.api == Api::Cuda) return source::kCuda;
  return gpu.api == Api::Vulkan ? source::kGlsl : source::kOpenCl;
}

/// The shaders, each with its source for its code.
std::vector<Shader> write_shaders(const host::Program& program, const Device& gpu) {
  std::vector<Shader> shaders = map(program.functions, [&](const loop::Function& one) {
    if (!one.external.empty()) return Shader{one.name, "", 0, 0, 0, 0};
    return Shader{one.name,
                  text("\n// {}\n{}", one.name, write_kernel(one, dialect_of(gpu))),
                  std::ssize(one.arguments) + (one.scratch_bytes() != 0 ? 1 : 0),
                  std::ssize(one.symbols),
                  one.thread.extent().bounds().high,
                  one.bytes_in(loop::Buffer::Space::Shared)};
  });
  const auto has_inputs = [](const host::Routine& one) { return !one.inputs.empty(); };
  if (gpu.api == Api::Cuda && std::ranges::any_of(program.routines, has_inputs)) {
    shaders.push_back({"tenon_gather", std::string(kGather), 2, runtime::kGatherWords,
                       runtime::kGatherThreads, 0});
  }
  return shaders;
}

std::string as_image(const std::string& code, int64_t needs) {
  const runtime::Image header{std::ssize(code), needs};
  std::string bytes = std::string(reinterpret_cast<const char*>(&header), sizeof header) + code;
  bytes.resize(round_up(std::ssize(bytes), alignof(runtime::Image)));
  return bytes;
}

/// One run of NVRTC, and what is kept of it.
struct CudaBuild {
  int architecture;
  bool has_cubin;
  bool has_ptx;
};

/// Each architecture gets a cubin. Other GPUs get PTX, which comes free with a cubin: the oldest
/// from Ampere on, and for those before that Turing's, which lacks instructions that kernels gain
/// much from. The plain target also serves Turing, by PTX alone. The newest comes first.
std::vector<CudaBuild> builds_for(const Target& target) {
  constexpr int kTuring = 75;
  constexpr int kAmpere = 80;
  std::vector<CudaBuild> builds;
  if (target.name == "cuda") builds.push_back({kTuring, false, true});
  for (const int architecture : target.device->architectures) {
    builds.push_back({architecture, true, builds.empty() || builds.back().architecture < kAmpere});
  }
  std::ranges::reverse(builds);
  return builds;
}

/// NVRTC takes about half a second for a kernel, on one thread. So the kernels are compiled as
/// several modules, in parallel.
void build_for_cuda(std::vector<Shader>& shaders, const Target& target, const Progress& progress) {
  constexpr int64_t kKernelsOfAModule = 8;
  const std::vector<CudaBuild> builds = builds_for(target);
  std::vector sources(ceil_div(std::ssize(shaders), kKernelsOfAModule),
                      std::string(source::kCuda.prelude));
  for (size_t i = 0; i < shaders.size(); ++i)
    sources[i / kKernelsOfAModule] += std::exchange(shaders[i].code, "");
  std::vector<CudaCode> results(sources.size() * builds.size());
  parallel_for(std::ssize(results), [&](int64_t i) {
    const CudaBuild& build = builds[i % builds.size()];
    results[i] =
        compile_cuda(sources[i / builds.size()],
                     text("{}_{}", build.has_cubin ? "sm" : "compute", build.architecture));
    progress("build-shaders", i, std::ssize(results));
  });
  for (size_t module = 0; module < sources.size(); ++module) {
    std::string cubins;
    std::string ptx;
    for (size_t i = 0; i < builds.size(); ++i) {
      const CudaCode& code = results[(module * builds.size()) + i];
      if (builds[i].has_cubin) cubins += as_image(code.cubin, builds[i].architecture);
      if (builds[i].has_ptx) ptx += as_image(code.ptx, builds[i].architecture);
    }
    shaders[module * kKernelsOfAModule].code = cubins + ptx;
  }
}

std::string build_for_vulkan(const std::string& body) {
  std::string source = std::string(source::kGlsl.prelude) + body;
  std::string plain = as_image(glsl_to_spirv(source), 0);
  if (body.find("tenon_shuffle(") == std::string::npos) return plain;
  // The first line must be the version.
  source.insert(source.find('\n') + 1, "#define TENON_SHUFFLES\n");
  return as_image(glsl_to_spirv(source), 1) + plain;
}

}  // namespace

std::string print_shaders(const host::Program& program, const Device& gpu) {
  return text("{}{}", dialect_of(gpu).prelude,
              join(write_shaders(program, gpu), "", [](const Shader& one) { return one.code; }));
}

std::string print_ptx(const host::Program& program, const Device& gpu) {
  const std::string source = print_shaders(program, gpu);
  std::vector<CudaCode> results(gpu.architectures.size());
  parallel_for(std::ssize(results), [&](int64_t i) {
    results[i] = compile_cuda(source, text("sm_{}", gpu.architectures[i]));
  });
  return join(results, "", [](const CudaCode& code) { return code.log; }) +
         results.back().ptx.c_str();  // NOLINT(*-cstr)
}

std::vector<Shader> build_shaders(const host::Program& program, const Target& target,
                                  const Progress& progress) {
  std::vector<Shader> shaders = write_shaders(program, *target.device);
  if (target.device->api == Api::Cuda) {
    build_for_cuda(shaders, target, progress);
  } else if (target.device->api == Api::Vulkan) {
    parallel_for(std::ssize(shaders), [&](int64_t i) {
      shaders[i].code = build_for_vulkan(shaders[i].code);
      progress("build-shaders", i, std::ssize(shaders));
    });
  } else if (!shaders.empty()) {
    // OpenCL's driver builds them as one program.
    shaders[0].code.insert(0, source::kOpenCl.prelude);
  }
  return shaders;
}

}  // namespace tenon::codegen
