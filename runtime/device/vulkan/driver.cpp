// Memory and commands. Arguments and transfers pass through one buffer that the host can see.
// Commands gather until it is full, or until the host needs a result.

#include "runtime/device/vulkan/api.h"

namespace tenon::runtime::driver {
namespace {

struct Allocation {
  char* address;
  int64_t bytes;
  VkBuffer buffer;
  VkDeviceMemory memory;
};

constexpr int64_t kStagingBytes = int64_t{8} << 20;
/// The staging buffer starts with the flag of a shader whose loops were cut short.
constexpr int64_t kFlagBytes = 16;
/// Each command takes this much of the staging buffer, which bounds the length of a batch.
constexpr int64_t kRoomOfACommand = 1024;

const Shader* shaders;
Gpu gpu;
List<Allocation> allocations;
Allocation staging;
char* mapped;
int64_t staged;
Arrivals arrivals;
VkCommandPool command_pool;
VkCommandBuffer commands;
bool is_recording;

int find_memory(uint32_t allowed, VkMemoryPropertyFlags wanted) {
  for (uint32_t i = 0; i < gpu.memories.memoryTypeCount; ++i) {
    if (((allowed >> i) & 1) != 0 && (gpu.memories.memoryTypes[i].propertyFlags & wanted) == wanted)
      return static_cast<int>(i);
  }
  return -1;
}

void destroy(const Allocation& own) {
  vkDestroyBuffer(gpu.device, own.buffer, nullptr);
  vkFreeMemory(gpu.device, own.memory, nullptr);
}

/// The result's address is null if there is no memory.
Allocation create(int64_t bytes, VkMemoryPropertyFlags needed, VkMemoryPropertyFlags liked) {
  const VkBufferCreateInfo plan{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = static_cast<VkDeviceSize>(bytes),
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  Allocation own{.bytes = bytes};
  if (bytes > gpu.most_allocated ||
      vkCreateBuffer(gpu.device, &plan, nullptr, &own.buffer) != VK_SUCCESS)
    return {};
  VkMemoryRequirements needs;
  vkGetBufferMemoryRequirements(gpu.device, own.buffer, &needs);
  int type = find_memory(needs.memoryTypeBits, needed | liked);
  if (type < 0) type = find_memory(needs.memoryTypeBits, needed);
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo request{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                     static_cast<uint32_t>(type)};
  if (type < 0 || vkAllocateMemory(gpu.device, &request, nullptr, &own.memory) != VK_SUCCESS ||
      vkBindBufferMemory(gpu.device, own.buffer, own.memory, 0) != VK_SUCCESS) {
    destroy(own);
    return {};
  }
  const VkBufferDeviceAddressInfo which{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                        .buffer = own.buffer};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  own.address = reinterpret_cast<char*>(vkGetBufferDeviceAddress(gpu.device, &which));
  return own;
}

Allocation& holder_of(const char* address) {
  for (Allocation& own : allocations) {
    if (address >= own.address && address < own.address + own.bytes) return own;
  }
  return staging;
}

/// Makes all earlier writes visible to the `later` stages.
void add_barrier(VkPipelineStageFlags later, VkAccessFlags accesses) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
                                accesses};
  vkCmdPipelineBarrier(commands,
                       VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT, later,
                       0, 1, &barrier, 0, nullptr, 0, nullptr);
}

bool begin_command() {
  const VkCommandBufferBeginInfo once{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  if (has_failed()) return false;
  is_recording = is_recording || check(vkBeginCommandBuffer(commands, &once), "record commands");
  if (is_recording) {
    add_barrier(VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
                VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT |
                    VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT);
  }
  return is_recording;
}

/// Reserves room in the staging buffer, and returns its offset.
int64_t stage(int64_t bytes) {
  if (staged + bytes > kStagingBytes) wait();
  const int64_t offset = staged;
  staged += (bytes + 15) / 16 * 16;
  return offset;
}

void record_copy(char* target, const char* source, int64_t bytes) {
  const Allocation& from = holder_of(source);
  const Allocation& to = holder_of(target);
  const VkBufferCopy region{static_cast<VkDeviceSize>(source - from.address),
                            static_cast<VkDeviceSize>(target - to.address),
                            static_cast<VkDeviceSize>(bytes)};
  if (begin_command()) vkCmdCopyBuffer(commands, from.buffer, to.buffer, 1, &region);
}

int64_t next_piece(int64_t left) { return left < kStagingBytes / 2 ? left : kStagingBytes / 2; }

}  // namespace

void survey(Choice& choice) { gpu.survey(choice); }

void open(const DeviceProgram& program) {
  shaders = program.shaders;
  gpu.open(program);
  if (has_failed()) return;
  staging = create(kStagingBytes,
                   VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
                   VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
  if (staging.address == nullptr) return fail("Vulkan has no memory for transfers");
  const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .queueFamilyIndex = gpu.family};
  if (!check(vkMapMemory(gpu.device, staging.memory, 0, VK_WHOLE_SIZE, 0,
                         reinterpret_cast<void**>(&mapped)),
             "map memory") ||
      !check(vkCreateCommandPool(gpu.device, &pool, nullptr, &command_pool), "record commands"))
    return;
  memset(mapped, 0, staged = kFlagBytes);
  const VkCommandBufferAllocateInfo one{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = command_pool,
                                        .commandBufferCount = 1};
  check(vkAllocateCommandBuffers(gpu.device, &one, &commands), "record commands");
}

void close() {
  if (gpu.device != nullptr) {
    vkDestroyCommandPool(gpu.device, command_pool, nullptr);
    destroy(staging);
  }
  command_pool = nullptr;
  staging = {};
  allocations.clear();
  gpu.close();
}

char* allocate(int64_t bytes) {
  const Allocation own = create(bytes, 0, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  if (own.address == nullptr || allocations.add(own)) return own.address;
  destroy(own);
  return nullptr;
}

void release(char* address) {
  Allocation& own = holder_of(address);
  destroy(own);
  own = allocations.items[--allocations.count];
}

void copy(char* target, const char* source, int64_t bytes) {
  stage(kRoomOfACommand);
  record_copy(target, source, bytes);
}

void upload(char* target, const char* source, int64_t bytes) {
  for (int64_t done = 0, piece = 0; done < bytes; done += piece) {
    const int64_t offset = stage(piece = next_piece(bytes - done));
    memcpy(mapped + offset, source + done, piece);
    record_copy(target + done, staging.address + offset, piece);
  }
}

void download(char* target, const char* source, int64_t bytes) {
  for (int64_t done = 0, piece = 0; done < bytes; done += piece) {
    const int64_t offset = stage(piece = next_piece(bytes - done));
    record_copy(staging.address + offset, source + done, piece);
    arrivals.expect(target + done, mapped + offset, piece);
  }
}

void launch(int64_t shader, const int64_t* arguments, int64_t groups) {
  constexpr int64_t kLongestSide = 65535;
  const int64_t down = (groups + kLongestSide - 1) / kLongestSide;
  if (down > kLongestSide) return fail("the kernel %s has too many groups", shaders[shader].name);
  const int64_t bytes =
      (shaders[shader].addresses + shaders[shader].words) * int64_t{sizeof(int64_t)};
  const int64_t offset = stage(kRoomOfACommand + bytes);
  memcpy(mapped + offset, static_cast<void*>(&staging.address), sizeof(int64_t));
  memcpy(mapped + offset + sizeof(int64_t), arguments, bytes);
  const char* pushed[1 + kPushedWords] = {staging.address + offset};
  memcpy(static_cast<void*>(pushed + 1), mapped + offset, kPushedWords * sizeof(int64_t));
  if (!begin_command()) return;
  vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, gpu.pipelines.items[shader]);
  vkCmdPushConstants(commands, gpu.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof pushed,
                     static_cast<const void*>(pushed));
  vkCmdDispatch(commands, (groups + down - 1) / down, down, 1);
}

int64_t time_launch(int64_t shader, const int64_t* arguments, int64_t groups) {
  wait();
  if (gpu.tick == 0) fail("the Vulkan device has no timers");
  if (!begin_command()) return 0;
  vkCmdResetQueryPool(commands, gpu.timers, 0, 2);
  vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, gpu.timers, 0);
  launch(shader, arguments, groups);
  vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, gpu.timers, 1);
  wait();
  int64_t ticks[2] = {};
  if (!has_failed())
    check(vkGetQueryPoolResults(gpu.device, gpu.timers, 0, 2, sizeof ticks, ticks, sizeof *ticks,
                                VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
          "read a timer");
  return static_cast<int64_t>(static_cast<double>(ticks[1] - ticks[0]) * gpu.tick);
}

void wait() {
  staged = kFlagBytes;
  if (!is_recording) return arrivals.deliver();
  is_recording = false;
  add_barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  const VkSubmitInfo batch{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                           .commandBufferCount = 1,
                           .pCommandBuffers = &commands};
  if (check(vkEndCommandBuffer(commands), "record commands") &&
      check(vkQueueSubmit(gpu.queue, 1, &batch, nullptr), "submit its work"))
    check(vkQueueWaitIdle(gpu.queue), "finish its work");
  vkResetCommandPool(gpu.device, command_pool, 0);
  if (*mapped != 0)
    fail(
        "the Vulkan device stops a thread's loops after 65,535 iterations, and this model takes "
        "more");
  *mapped = 0;
  arrivals.deliver();
}

const Cuda* cuda() { return nullptr; }

bool has_flat_addresses() { return true; }

}  // namespace tenon::runtime::driver
