#include "runtime/heap.h"

#include "runtime/abi.h"
#include "runtime/libc.h"

namespace tenon::runtime {

/// The header of an allocation.
struct Allocation {
  union {
    int64_t holders;
    /// Once there are no holders, this links the allocations that wait to be freed.
    Allocation* next;
  };
  int64_t allocated;
  /// The bytes of data that it has room for. Negative for an object, whose payload follows.
  int64_t capacity;
  /// The largest reservation since `shed_unused` last saw it.
  int64_t wanted;
  int32_t sizes;
  int32_t values;
  /// The address of the data, if that lies on a device.
  void* remote;

  int64_t* payload() { return reinterpret_cast<int64_t*>(this + 1); }
  HeapBuffer* fields() { return reinterpret_cast<HeapBuffer*>(payload() + sizes); }
};

namespace {

Allocation* new_allocation(Heap& heap, uint64_t bytes, int64_t capacity) {
  auto* allocation = static_cast<Allocation*>(heap.take(sizeof(Allocation) + bytes));
  if (allocation == nullptr) return nullptr;
  *allocation = {{1}, static_cast<int64_t>(sizeof(Allocation) + bytes), capacity, 0, 0, 0, nullptr};
  return allocation;
}

bool has_room(const HeapBuffer& buffer, int64_t bytes) {
  return buffer.owner != nullptr && buffer.owner->holders == 1 && bytes <= buffer.owner->capacity;
}

/// A buffer that is appended to doubles, so that all the copies together take linear time.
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
    memory = allocate_unaligned(steps * kStep);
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

void* Heap::reserve(HeapBuffer& buffer, int64_t bytes, int64_t kept) {
  if (has_room(buffer, bytes)) {
    if (bytes > buffer.owner->wanted) buffer.owner->wanted = bytes;
    return buffer.data;
  }
  if (kept == 0) assign(buffer);
  const int64_t capacity = capacity_for(bytes, kept);
  // `malloc` is several times quicker than `posix_memalign`, and aligns small tensors well enough.
  const uint64_t alignment = capacity > 16 ? kCacheLine : 1;
  Allocation* allocation =
      capacity < 0 ? nullptr : new_allocation(*this, capacity + alignment - 1, capacity);
  if (allocation == nullptr) return nullptr;
  allocation->wanted = bytes;
  auto* data = reinterpret_cast<char*>(allocation + 1);
  data += -reinterpret_cast<uintptr_t>(data) & (alignment - 1);
  if (kept > 0) memcpy(data, buffer.data, kept);
  assign(buffer, {data, allocation});
  return data;
}

void* Heap::reserve_tensor(HeapBuffer& buffer, int64_t bytes, int64_t kept) {
  if (device == nullptr || has_room(buffer, bytes)) return reserve(buffer, bytes, kept);
  if (kept == 0) assign(buffer);
  Allocation* allocation =
      bytes < 0 ? nullptr : new_allocation(*this, 0, capacity_for(bytes, kept));
  if (allocation == nullptr) return nullptr;
  void* data = allocation->remote = device->allocate(allocation->capacity);
  if (data == nullptr) {
    give_back(allocation, allocation->allocated);
    return nullptr;
  }
  allocation->wanted = bytes;
  held += allocation->capacity;
  if (kept > 0) device->copy(data, buffer.data, kept);
  assign(buffer, {data, allocation});
  return data;
}

void* Heap::construct(HeapBuffer& buffer, const int64_t* payload, int64_t sizes, int64_t values) {
  const size_t bytes = (sizes * sizeof(int64_t)) + (values * sizeof(HeapBuffer));
  Allocation* allocation = new_allocation(*this, bytes, -1);
  if (allocation == nullptr) return nullptr;
  allocation->sizes = static_cast<int32_t>(sizes);
  allocation->values = static_cast<int32_t>(values);
  memcpy(allocation->payload(), payload, bytes);
  for (int64_t i = 0; i < values; ++i) retain(allocation->fields()[i]);
  assign(buffer, {allocation->payload(), allocation});
  return buffer.data;
}

void Heap::retain(const HeapBuffer& buffer) {
  if (buffer.owner != nullptr) ++buffer.owner->holders;
}

void Heap::assign(HeapBuffer& buffer, HeapBuffer value) {
  Allocation* waiting = nullptr;
  const auto release = [&](Allocation* allocation) {
    if (allocation == nullptr || --allocation->holders > 0) return;
    allocation->next = waiting;
    waiting = allocation;
  };
  release(buffer.owner);
  buffer = value;
  while (waiting != nullptr) {
    Allocation* allocation = waiting;
    waiting = allocation->next;
    for (int i = 0; i < allocation->values; ++i) release(allocation->fields()[i].owner);
    if (allocation->remote != nullptr) {
      device->release(allocation->remote, allocation->capacity);
      held -= allocation->capacity;
    }
    give_back(allocation, allocation->allocated);
  }
}

void Heap::shed(HeapBuffer& buffer, int64_t bytes) {
  constexpr int64_t kSlack = 256;
  if (buffer.owner != nullptr && (buffer.owner->capacity - kSlack) / 2 > bytes) assign(buffer);
}

void Heap::shed_unused(HeapBuffer& buffer) {
  if (buffer.owner != nullptr) shed(buffer, buffer.owner->wanted);
  if (buffer.owner != nullptr) buffer.owner->wanted = 0;
}

void Heap::return_pages(int64_t needed) {
  // Trimming visits all of the process's free memory, which is not worth it for less than this.
  constexpr int64_t kLeastReturned = int64_t{16} << 20;
  if (peak > footprint) footprint = peak;
  peak = held;
  if (footprint - kLeastReturned < 2 * needed) return;
  os::trim_heap();
  footprint = needed;
}

void Heap::trim(HeapBuffer& buffer) {
  if (!has_room(buffer, 0)) assign(buffer);
}

}  // namespace tenon::runtime
