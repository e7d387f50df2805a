#include <dlfcn.h>

#include <array>
#include <memory>

#include "codegen/gpu/shaders.h"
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

}  // namespace

CudaImage compile_cuda(const std::string& source, const std::string& architecture) {
  constexpr int kBadOption = 5;
  void* program = nullptr;
  call("CreateProgram", &program, source.c_str(), "kernels.cu", 0, nullptr, nullptr);
  const auto destroy = [](void* own) { call("DestroyProgram", &own); };
  const std::unique_ptr<void, decltype(destroy)> owner(program, destroy);
  const std::string flag = "-arch=" + architecture;
  const std::array options{flag.c_str(), "--fmad=false", "--ptxas-options=-v", "-w"};
  const int status =
      call("CompileProgram", program, static_cast<int>(options.size()), options.data());
  std::string log = fetch(program, "ProgramLog");
  std::erase(log, '\0');
  if (status == kBadOption) general_error("this NVRTC cannot compile for {}", architecture);
  if (status != 0) internal_error("NVRTC failed: {}", log);
  return {fetch(program, architecture.starts_with("sm_") ? "CUBIN" : "PTX"), log};
}

}  // namespace tenon::codegen
