#include <dlfcn.h>

#include <memory>
#include <vector>

#include "codegen/gpu/compilers.h"
#include "support/error.h"

namespace tenon::codegen {
namespace {

template <typename... Arguments>
int call(const std::string& name, Arguments... arguments) {
  static void* library = nullptr;
  for (const char* file : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
    if (__atomic_load_n(&library, __ATOMIC_ACQUIRE) == nullptr)
      __atomic_store_n(&library, dlopen(file, RTLD_NOW), __ATOMIC_RELEASE);
  }
  void* function = library != nullptr ? dlsym(library, ("nvrtc" + name).c_str()) : nullptr;
  if (function == nullptr)
    general_error("target cuda needs NVRTC: pip install 'tenon-compiler[cuda]'");
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

std::string fetch(void* program, const std::string& what) {
  size_t size = 0;
  call("Get" + what + "Size", program, &size);
  std::string bytes(size, '\0');
  call("Get" + what, program, bytes.data());
  return bytes;
}

/// From 12.9, NVRTC keeps a cache through the driver, and so calls `cuInit`. No child that the
/// process forked afterwards could use CUDA.
bool has_cache() {
  int major = 0;
  int minor = 0;
  call("Version", &major, &minor);
  return std::pair(major, minor) >= std::pair(12, 9);
}

}  // namespace

CudaCode compile_cuda(const std::string& source, const std::string& architecture) {
  constexpr int kBadOption = 5;
  void* program = nullptr;
  call("CreateProgram", &program, source.c_str(), "kernels.cu", 0, nullptr, nullptr);
  const auto destroy = [](void* own) { call("DestroyProgram", &own); };
  const std::unique_ptr<void, decltype(destroy)> owner(program, destroy);
  const std::string flag = "-arch=" + architecture;
  std::vector<const char*> options{flag.c_str(), "--fmad=false", "--ptxas-options=-v", "-w"};
  if (has_cache()) options.push_back("--no-cache");
  const int status =
      call("CompileProgram", program, static_cast<int>(options.size()), options.data());
  std::string log = fetch(program, "ProgramLog");
  std::erase(log, '\0');
  if (status == kBadOption) general_error("this NVRTC cannot compile for {}", architecture);
  if (status != 0) internal_error("NVRTC failed: {}", log);
  return {architecture.starts_with("sm_") ? fetch(program, "CUBIN") : "", fetch(program, "PTX"),
          log};
}

}  // namespace tenon::codegen
