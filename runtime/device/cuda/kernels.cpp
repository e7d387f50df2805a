// Loads the images that suit a device. A cubin runs on its own architecture and on most later ones
// of that generation. The driver compiles PTX for any later one.

#include "runtime/device/cuda/api.h"

namespace tenon::runtime::driver {
namespace {

struct Card {
  explicit Card(int device) {
    enum Attribute : uint8_t { Major = 75, Minor = 76 };
    int major = 0;
    int minor = 0;
    cuDeviceGetName(name, sizeof name, device);
    cuDeviceGetAttribute(&major, Major, device);
    cuDeviceGetAttribute(&minor, Minor, device);
    cuDriverGetVersion(&driver_version);
    architecture = (10 * major) + minor;
  }

  char name[256] = "";
  int architecture;
  /// As 12080 for CUDA 12.8.
  int driver_version = 0;
};

/// PTX claims the version of the NVRTC that wrote it, which an older driver refuses outright. It is
/// then offered under a version that the driver knows, which still refuses any newer instruction.
int load_ptx(Handle& module, const Image& image, const Card& card) {
  constexpr int kUnsupportedVersion = 222;
  // CUDA 12.0 has PTX 8.0.
  constexpr int kMajorsBehind = 4;
  int status = cuModuleLoadData(&module, image.code());
  auto* copy = static_cast<char*>(status == kUnsupportedVersion ? malloc(image.bytes) : nullptr);
  if (copy == nullptr) return status;
  memcpy(copy, image.code(), image.bytes);
  char older[32];
  const int length = snprintf(older, sizeof older, "\n.version %d.0",
                              (card.driver_version / 1000) - kMajorsBehind);
  char* line = strstr(copy, "\n.version ");
  const char* end = line != nullptr ? strstr(line + 1, "\n") : nullptr;
  if (end != nullptr && end - line >= length) {
    memcpy(memset(line, ' ', end - line), older, length);
    status = cuModuleLoadData(&module, copy);
  }
  free(copy);
  return status;
}

Handle load_module(const Shader& shader, const Card& card) {
  constexpr int kOldest = 75;
  constexpr int kNoBinary = 209;
  int status = kNoBinary;
  for (const Image* image = shader.images(); image < shader.end(); image = image->next()) {
    const bool is_cubin = image->code()[0] == '\x7f';
    if (image->needs > card.architecture ||
        (is_cubin && image->needs / 10 != card.architecture / 10))
      continue;
    Handle module = nullptr;
    status = is_cubin ? cuModuleLoadData(&module, image->code()) : load_ptx(module, *image, card);
    if (status == 0) return module;
  }
  char advice[96] = "Tenon needs sm_75 or later";
  if (card.architecture >= kOldest)
    snprintf(advice, sizeof advice, "compile for the target cuda+sm_%d, or update the driver",
             card.architecture);
  fail("CUDA cannot load the kernels on %s, which is sm_%d with a driver for CUDA %d.%d: %s; %s",
       card.name, card.architecture, card.driver_version / 1000, card.driver_version % 1000 / 10,
       name_of_error(status), advice);
  return nullptr;
}

}  // namespace

void Kernels::load(const DeviceProgram& program, int device) {
  const Card card(device);
  shaders = program.shaders;
  Handle module = nullptr;
  for (int64_t i = 0; i < program.shader_count && !has_failed(); ++i) {
    if (shaders[i].code_bytes > 0) {
      module = load_module(shaders[i], card);
      if (module == nullptr) return;
      if (!modules.add(module)) return fail("out of memory");
    }
    Handle function = nullptr;
    if (shaders[i].threads > 0)
      check(cuModuleGetFunction(&function, module, shaders[i].name), "find a kernel");
    if (!functions.add(function)) fail("out of memory");
  }
}

void Kernels::unload() {
  for (Handle module : modules) cuModuleUnload(module);
  modules.clear();
  functions.clear();
}

}  // namespace tenon::runtime::driver
