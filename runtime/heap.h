#pragma once

// Reference-counted memory. Values are immutable once shared, so there are no cycles.

#include <stdint.h>

namespace tenon::runtime {

struct Allocation;
struct Device;

/// A reference to a tensor, an object or working memory. A zeroed one is empty. It is two
/// registers of a frame.
struct HeapBuffer {
  alignas(int64_t) void* data;
  /// Null if the data is an input, an output or a weight.
  alignas(int64_t) Allocation* owner;
};

/// The memory of one context.
struct Heap {
  /// Small allocations are rounded up to a multiple of `kStep`, and reused within a run.
  static constexpr int64_t kStep = 64;
  static constexpr int64_t kSizeClasses = 128;

  /// Returns null if there is no memory.
  void* take(uint64_t bytes);
  void give_back(void* memory, int64_t bytes);
  /// Frees the small allocations that wait to be reused.
  void drain();
  /// Gives the buffer room that no other buffer shares, and keeps its first `kept` bytes. Returns
  /// its data, or null if there is no memory.
  void* reserve(HeapBuffer& buffer, int64_t bytes, int64_t kept = 0);
  /// As `reserve`, but in the device's memory if there is a device.
  void* reserve_tensor(HeapBuffer& buffer, int64_t bytes, int64_t kept);
  /// Makes an object from a copy of a payload. Returns null if there is no memory.
  void* construct(HeapBuffer& buffer, const int64_t* payload, int64_t sizes, int64_t values);

  static void retain(const HeapBuffer& buffer);
  /// Gives a buffer a value that is already retained for it. Whatever thereby loses its last holder
  /// is freed, without recursion.
  void assign(HeapBuffer& buffer, HeapBuffer value = {});
  /// Empties a buffer unless it is the only holder of plain memory, which can serve the next run.
  void trim(HeapBuffer& buffer);
  /// Empties a buffer that has far more room than `bytes`.
  void shed(HeapBuffer& buffer, int64_t bytes);
  /// Empties a buffer that has far more room than was reserved in it since the last call.
  void shed_unused(HeapBuffer& buffer);
  /// Has libc return its free pages to the system, if the heap was once far larger than `needed`
  /// bytes. Otherwise one live allocation would keep all the freed ones below it resident.
  void return_pages(int64_t needed);

  const Device* device;
  /// The counts are in bytes.
  int64_t held;
  /// The most that the heap has held since the last call of `return_pages`.
  int64_t peak;
  /// The most that libc may still keep resident because of this heap.
  int64_t footprint;
  int64_t spare_bytes;
  /// A free list for each size class.
  void* spare[kSizeClasses];
};

}  // namespace tenon::runtime
