// Goes in front of Vulkan's or OpenCL's library, and denies what $LACKS names. It reports each
// Vulkan shader's capabilities and execution modes on the standard error.

#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

bool lacks(const char* what) { return std::strcmp(std::getenv("LACKS"), what) == 0; }

template <typename Function>
Function* next(Function* /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

#define NEXT(name) next(name, #name)

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage)
extern "C" {

void vkGetPhysicalDeviceFeatures2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2* all) {
  NEXT(vkGetPhysicalDeviceFeatures2)(device, all);
  if (lacks("float64")) all->features.shaderFloat64 = 0;
}

void vkGetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2* all) {
  NEXT(vkGetPhysicalDeviceProperties2)(device, all);
  for (auto* one = static_cast<VkBaseOutStructure*>(all->pNext); one != nullptr; one = one->pNext) {
    if (lacks("shuffles") && one->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES)
      reinterpret_cast<VkPhysicalDeviceSubgroupProperties*>(one)->supportedOperations = 0;
    if (lacks("nan") && one->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES) {
      reinterpret_cast<VkPhysicalDeviceFloatControlsProperties*>(one)
          ->shaderSignedZeroInfNanPreserveFloat32 = 0;
    }
  }
}

VkResult vkCreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo* code,
                              const VkAllocationCallbacks* allocator, VkShaderModule* module) {
  for (size_t i = 5; i < code->codeSize / 4; i += code->pCode[i] >> 16) {
    if (code->pCode[i] % 0x10000 == 17) std::fprintf(stderr, "capability %u\n", code->pCode[i + 1]);
    if (code->pCode[i] % 0x10000 == 16) std::fprintf(stderr, "mode %u\n", code->pCode[i + 2]);
  }
  return NEXT(vkCreateShaderModule)(device, code, allocator, module);
}

int clGetDeviceInfo(void* device, unsigned what, size_t size, void* value, size_t* written) {
  const int status = NEXT(clGetDeviceInfo)(device, what, size, value, written);
  if (lacks("arguments") && what == 0x1017) *static_cast<size_t*>(value) = 24;
  return status;
}

int clGetKernelWorkGroupInfo(void* kernel, void* device, unsigned what, size_t size, void* value,
                             size_t* written) {
  const int status = NEXT(clGetKernelWorkGroupInfo)(kernel, device, what, size, value, written);
  if (lacks("threads") && what == 0x11B0) *static_cast<size_t*>(value) = 2;
  return status;
}
}
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
