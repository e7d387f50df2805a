#include "runtime/device/vulkan/api.h"

namespace tenon::runtime::driver {
namespace {

bool load_library() {
  void* library = open_library("libvulkan.so.1", "Vulkan");
#define TENON_FIND(name) &&find(library, #name, name)
  return library != nullptr TENON_FOR_EACH_FUNCTION(TENON_FIND);
}

uint32_t compute_family(VkPhysicalDevice device) {
  VkQueueFamilyProperties families[16];
  uint32_t count = sizeof families / sizeof *families;
  vkGetPhysicalDeviceQueueFamilyProperties(device, &count, families);
  uint32_t family = 0;
  while (family + 1 < count && (families[family].queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) ++family;
  return family;
}

struct Features {
  VkPhysicalDeviceVulkan12Features newer{.sType =
                                             VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan11Features older{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &newer};
  VkPhysicalDeviceFeatures2 all{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                .pNext = &older};
};

void ask_for(const char* feature, VkBool32 has, VkBool32& wanted) {
  wanted = has;
  if (has == 0) fail("the Vulkan device lacks %s", feature);
}

/// The best form of a shader that the device can run. The last needs nothing special.
const Image& image_for(const Gpu& gpu, const Shader& shader) {
  const Image* image = shader.images();
  while (image->needs != 0 && !gpu.has_shuffles) image = image->next();
  return *image;
}

/// Turns on each capability that a shader declares, and fails if the device lacks it.
void ask_for_features(const Image& image, const VkPhysicalDeviceFloatControlsProperties& floats,
                      const Features& has, Features& wanted) {
  constexpr int kHeaderWords = 5;
  constexpr uint32_t kCapability = (2 << 16) | 17;
  const auto* word = reinterpret_cast<const uint32_t*>(image.code()) + kHeaderWords;
  for (; word[0] == kCapability; word += 2) {
#define TENON_NEED(number, part, feature) \
  if (word[1] == (number)) ask_for(#feature, has.part.feature, wanted.part.feature)
    TENON_NEED(10, all.features, shaderFloat64);
    TENON_NEED(11, all.features, shaderInt64);
    TENON_NEED(22, all.features, shaderInt16);
    TENON_NEED(39, newer, shaderInt8);
    TENON_NEED(4433, older, storageBuffer16BitAccess);
    TENON_NEED(4448, newer, storageBuffer8BitAccess);
  }
  // A shader asks for this with each of its types of floats.
  if (floats.shaderSignedZeroInfNanPreserveFloat32 == 0)
    fail("the Vulkan device lacks shaderSignedZeroInfNanPreserveFloat32");
  if (floats.shaderSignedZeroInfNanPreserveFloat64 == 0 && wanted.all.features.shaderFloat64 != 0)
    fail("the Vulkan device lacks shaderSignedZeroInfNanPreserveFloat64");
}

VkPipeline make_pipeline(const Gpu& gpu, const Shader& shader) {
  const Image& image = image_for(gpu, shader);
  const VkShaderModuleCreateInfo code{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = static_cast<size_t>(image.bytes),
                                      .pCode = reinterpret_cast<const uint32_t*>(image.code())};
  VkComputePipelineCreateInfo plan{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .pName = "main"},
      .layout = gpu.layout};
  VkPipeline pipeline = nullptr;
  if (!check(vkCreateShaderModule(gpu.device, &code, nullptr, &plan.stage.module), "take a kernel"))
    return nullptr;
  check(vkCreateComputePipelines(gpu.device, nullptr, 1, &plan, nullptr, &pipeline),
        "build a kernel");
  vkDestroyShaderModule(gpu.device, plan.stage.module, nullptr);
  return pipeline;
}

void create_device(Gpu& gpu, VkPhysicalDevice physical, const DeviceProgram& program) {
  VkPhysicalDeviceFloatControlsProperties floats{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES};
  VkPhysicalDeviceSubgroupProperties subgroups{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES, .pNext = &floats};
  VkPhysicalDeviceMaintenance3Properties sizes{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES, .pNext = &subgroups};
  VkPhysicalDeviceProperties2 own{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                  .pNext = &sizes};
  vkGetPhysicalDeviceProperties2(physical, &own);
  if (own.properties.apiVersion < VK_API_VERSION_1_2) return fail("the device lacks Vulkan 1.2");
  const VkPhysicalDeviceLimits& limits = own.properties.limits;
  const uint32_t across = limits.maxComputeWorkGroupSize[0];
  const uint32_t in_all = limits.maxComputeWorkGroupInvocations;
  check_limits(program, across < in_all ? across : in_all, limits.maxComputeSharedMemorySize);
  gpu.tick = limits.timestampComputeAndGraphics != 0 ? limits.timestampPeriod : 0;
  gpu.most_allocated = static_cast<int64_t>(sizes.maxMemoryAllocationSize & INT64_MAX);
  gpu.has_shuffles = (subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
                     (subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0;
  vkGetPhysicalDeviceMemoryProperties(physical, &gpu.memories);

  Features has;
  Features wanted;
  vkGetPhysicalDeviceFeatures2(physical, &has.all);
  ask_for("bufferDeviceAddress", has.newer.bufferDeviceAddress, wanted.newer.bufferDeviceAddress);
  for (int64_t i = 0; i < program.shader_count; ++i)
    ask_for_features(image_for(gpu, program.shaders[i]), floats, has, wanted);
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = gpu.family = compute_family(physical),
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo plan{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &wanted.all,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue};
  if (!has_failed())
    check(vkCreateDevice(physical, &plan, nullptr, &gpu.device), "open the device");
}

}  // namespace

void Gpu::survey(Choice& choice) {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .apiVersion = VK_API_VERSION_1_2};
  const VkInstanceCreateInfo plan{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pApplicationInfo = &application};
  if (!load_library()) return;
  const VkResult result = vkCreateInstance(&plan, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER || !check(result, "start")) return;
  VkPhysicalDevice devices[16] = {};
  uint32_t count = sizeof devices / sizeof(VkPhysicalDevice);
  if (vkEnumeratePhysicalDevices(instance, &count, devices) < 0) count = 0;
  for (uint32_t i = 0; i < count; ++i) {
    VkPhysicalDeviceProperties2 own{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    vkGetPhysicalDeviceProperties2(devices[i], &own);
    const VkPhysicalDeviceType type = own.properties.deviceType;
    const int merit =
        type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 2 : int{type != VK_PHYSICAL_DEVICE_TYPE_CPU};
    if (choice.consider(own.properties.deviceName, merit)) physical = devices[i];
  }
}

void Gpu::open(const DeviceProgram& program) {
  if (choose_device("Vulkan")) create_device(*this, physical, program);
  if (has_failed()) return;

  const VkQueryPoolCreateInfo two{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = 2};
  check(vkCreateQueryPool(device, &two, nullptr, &timers), "make a timer");
  vkGetDeviceQueue(device, family, 0, &queue);
  const VkPushConstantRange list{VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                 (1 + kPushedWords) * sizeof(int64_t)};
  const VkPipelineLayoutCreateInfo arguments{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             .pushConstantRangeCount = 1,
                                             .pPushConstantRanges = &list};
  check(vkCreatePipelineLayout(device, &arguments, nullptr, &layout), "lay out the arguments");
  for (int64_t i = 0; i < program.shader_count && !has_failed(); ++i) {
    if (!pipelines.add(make_pipeline(*this, program.shaders[i]))) fail("out of memory");
  }
}

void Gpu::close() {
  for (VkPipeline pipeline : pipelines) vkDestroyPipeline(device, pipeline, nullptr);
  pipelines.clear();
  if (device != nullptr) {
    vkDestroyQueryPool(device, timers, nullptr);
    vkDestroyPipelineLayout(device, layout, nullptr);
    vkDestroyDevice(device, nullptr);
  }
  if (instance != nullptr) vkDestroyInstance(instance, nullptr);
  *this = {};
}

}  // namespace tenon::runtime::driver
