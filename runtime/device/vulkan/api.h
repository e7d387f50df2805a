#pragma once

// Vulkan 1.2. Shaders reach memory by its addresses, so there are no descriptors.

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "runtime/device/driver.h"

namespace tenon::runtime::driver {

#define TENON_FOR_EACH_FUNCTION(F)            \
  F(vkCreateInstance)                         \
  F(vkDestroyInstance)                        \
  F(vkEnumeratePhysicalDevices)               \
  F(vkGetPhysicalDeviceProperties2)           \
  F(vkGetPhysicalDeviceFeatures2)             \
  F(vkGetPhysicalDeviceMemoryProperties)      \
  F(vkGetPhysicalDeviceQueueFamilyProperties) \
  F(vkCreateDevice)                           \
  F(vkDestroyDevice)                          \
  F(vkGetDeviceQueue)                         \
  F(vkCreateShaderModule)                     \
  F(vkDestroyShaderModule)                    \
  F(vkCreatePipelineLayout)                   \
  F(vkDestroyPipelineLayout)                  \
  F(vkCreateComputePipelines)                 \
  F(vkDestroyPipeline)                        \
  F(vkCreateBuffer)                           \
  F(vkDestroyBuffer)                          \
  F(vkGetBufferMemoryRequirements)            \
  F(vkAllocateMemory)                         \
  F(vkFreeMemory)                             \
  F(vkBindBufferMemory)                       \
  F(vkMapMemory)                              \
  F(vkGetBufferDeviceAddress)                 \
  F(vkCreateCommandPool)                      \
  F(vkDestroyCommandPool)                     \
  F(vkResetCommandPool)                       \
  F(vkAllocateCommandBuffers)                 \
  F(vkBeginCommandBuffer)                     \
  F(vkEndCommandBuffer)                       \
  F(vkCmdPipelineBarrier)                     \
  F(vkCmdBindPipeline)                        \
  F(vkCmdPushConstants)                       \
  F(vkCmdDispatch)                            \
  F(vkCmdCopyBuffer)                          \
  F(vkCreateQueryPool)                        \
  F(vkDestroyQueryPool)                       \
  F(vkCmdResetQueryPool)                      \
  F(vkCmdWriteTimestamp)                      \
  F(vkGetQueryPoolResults)                    \
  F(vkQueueSubmit)                            \
  F(vkQueueWaitIdle)

#define TENON_DECLARE(name) inline PFN_##name name;
TENON_FOR_EACH_FUNCTION(TENON_DECLARE)

inline bool check(VkResult result, const char* action) {
  if (result != VK_SUCCESS) fail("Vulkan cannot %s: error %d", action, result);
  return result == VK_SUCCESS;
}

/// A device that is ready for a program's shaders.
struct Gpu {
  void survey(Choice& choice);
  void open(const DeviceProgram& program);
  void close();

  VkInstance instance;
  VkPhysicalDevice physical;
  VkDevice device;
  uint32_t family;
  VkQueue queue;
  VkPipelineLayout layout;
  List<VkPipeline> pipelines;
  VkPhysicalDeviceMemoryProperties memories;
  int64_t most_allocated;
  bool has_shuffles;
  /// A pool of two timestamps, and the nanoseconds of a tick, which is 0 if timestamps do not work.
  VkQueryPool timers;
  float tick;
};

}  // namespace tenon::runtime::driver
