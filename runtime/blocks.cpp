#include "runtime/blocks.h"

#include "runtime/abi.h"
#include "runtime/libc.h"

namespace tenon::runtime {

/// The start of an allocation.
struct Buffer {
  union {
    int64_t holders;
    /// Once it has none: the next that waits to be freed.
    Buffer* next;
  };
  int64_t allocated;
  /// Of its data. Negative for an object, whose bundle follows this header.
  int64_t capacity;
  /// The largest reservation since `shed_unused` last saw it.
  int64_t wanted;
  int32_t sizes;
  int32_t values;
  /// Its data, if that is on a device.
  void* remote;

  int64_t* bundle() { return reinterpret_cast<int64_t*>(this + 1); }
  Block* fields() { return reinterpret_cast<Block*>(bundle() + sizes); }
};

namespace {

Buffer* new_buffer(Heap& heap, uint64_t bytes, int64_t capacity) {
  auto* buffer = static_cast<Buffer*>(heap.take(sizeof(Buffer) + bytes));
  if (buffer == nullptr) return nullptr;
  *buffer = {{1}, static_cast<int64_t>(sizeof(Buffer) + bytes), capacity, 0, 0, 0, nullptr};
  return buffer;
}

bool has_room(const Block& block, int64_t bytes) {
  return block.owner != nullptr && block.owner->holders == 1 && bytes <= block.owner->capacity;
}

/// What is appended to doubles, so that all the copies together take linear time.
int64_t capacity_for(int64_t bytes, int64_t kept) {
  return kept > 0 && bytes / 2 < kept ? 2 * kept : bytes;
}

}  // namespace

void* Heap::take(uint64_t bytes) {
  const uint64_t steps = (bytes + kStep - 1) / kStep;
  void* memory = steps < kSizeClasses ? spare[steps] : nullptr;
  if (memory != nullptr) {
    spare[steps] = *static_cast<void**>(memory);
    spare_bytes -= static_cast<int64_t>(steps) * kStep;
  } else {
    memory = malloc(steps * kStep);
  }
  if (memory != nullptr) held += static_cast<int64_t>(steps) * kStep;
  if (held > peak) peak = held;
  return memory;
}

void Heap::give_back(void* memory, int64_t bytes) {
  constexpr int64_t kMostSpareBytes = int64_t{1} << 20;
  const int64_t steps = (bytes + kStep - 1) / kStep;
  held -= steps * kStep;
  if (steps >= kSizeClasses || spare_bytes >= kMostSpareBytes) {
    free(memory);
    return;
  }
  *static_cast<void**>(memory) = spare[steps];
  spare[steps] = memory;
  spare_bytes += steps * kStep;
}

void Heap::drain() {
  for (int64_t steps = 0; spare_bytes > 0; ++steps) {
    while (void* memory = spare[steps]) {
      spare[steps] = *static_cast<void**>(memory);
      spare_bytes -= steps * kStep;
      free(memory);
    }
  }
}

void* Heap::reserve(Block& block, int64_t bytes, int64_t kept) {
  if (has_room(block, bytes)) {
    if (bytes > block.owner->wanted) block.owner->wanted = bytes;
    return block.data;
  }
  if (kept == 0) assign(block);
  const int64_t capacity = capacity_for(bytes, kept);
  // `malloc` is several times quicker than `posix_memalign`, and aligns small tensors well enough.
  const uint64_t alignment = capacity > 16 ? kCacheLine : 1;
  Buffer* buffer = capacity < 0 ? nullptr : new_buffer(*this, capacity + alignment - 1, capacity);
  if (buffer == nullptr) return nullptr;
  buffer->wanted = bytes;
  auto* data = reinterpret_cast<char*>(buffer + 1);
  data += -reinterpret_cast<uintptr_t>(data) & (alignment - 1);
  if (kept > 0) memcpy(data, block.data, kept);
  assign(block, {data, buffer});
  return data;
}

void* Heap::reserve_tensor(Block& block, int64_t bytes, int64_t kept) {
  if (device == nullptr || has_room(block, bytes)) return reserve(block, bytes, kept);
  if (kept == 0) assign(block);
  Buffer* buffer = bytes < 0 ? nullptr : new_buffer(*this, 0, capacity_for(bytes, kept));
  if (buffer == nullptr) return nullptr;
  void* data = buffer->remote = device->allocate(buffer->capacity);
  if (data == nullptr) {
    give_back(buffer, buffer->allocated);
    return nullptr;
  }
  buffer->wanted = bytes;
  held += buffer->capacity;
  if (kept > 0) device->copy(data, block.data, kept);
  assign(block, {data, buffer});
  return data;
}

void* Heap::construct(Block& block, const int64_t* bundle, int64_t sizes, int64_t values) {
  const size_t bytes = (sizes * sizeof(int64_t)) + (values * sizeof(Block));
  Buffer* buffer = new_buffer(*this, bytes, -1);
  if (buffer == nullptr) return nullptr;
  buffer->sizes = static_cast<int32_t>(sizes);
  buffer->values = static_cast<int32_t>(values);
  memcpy(buffer->bundle(), bundle, bytes);
  for (int64_t i = 0; i < values; ++i) retain(buffer->fields()[i]);
  assign(block, {buffer->bundle(), buffer});
  return block.data;
}

void Heap::retain(const Block& block) {
  if (block.owner != nullptr) ++block.owner->holders;
}

void Heap::assign(Block& block, Block value) {
  Buffer* waiting = nullptr;
  const auto release = [&](Buffer* buffer) {
    if (buffer == nullptr || --buffer->holders > 0) return;
    buffer->next = waiting;
    waiting = buffer;
  };
  release(block.owner);
  block = value;
  while (waiting != nullptr) {
    Buffer* buffer = waiting;
    waiting = buffer->next;
    for (int i = 0; i < buffer->values; ++i) release(buffer->fields()[i].owner);
    if (buffer->remote != nullptr) {
      device->release(buffer->remote, buffer->capacity);
      held -= buffer->capacity;
    }
    give_back(buffer, buffer->allocated);
  }
}

void Heap::shed(Block& block, int64_t bytes) {
  constexpr int64_t kSlack = 256;
  if (block.owner != nullptr && (block.owner->capacity - kSlack) / 2 > bytes) assign(block);
}

void Heap::shed_unused(Block& block) {
  if (block.owner != nullptr) shed(block, block.owner->wanted);
  if (block.owner != nullptr) block.owner->wanted = 0;
}

void Heap::return_pages(int64_t needed) {
  // `malloc_trim` visits all of the process's free memory, which is not worth it for less.
  constexpr int64_t kLeastReturned = int64_t{16} << 20;
  if (peak > footprint) footprint = peak;
  peak = held;
  if (footprint - kLeastReturned < 2 * needed) return;
  malloc_trim(0);
  footprint = needed;
}

void Heap::trim(Block& block) {
  if (!has_room(block, 0)) assign(block);
}

}  // namespace tenon::runtime
