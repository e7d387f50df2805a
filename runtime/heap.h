#pragma once

// Reference-counted memory. Values are immutable once shared, so there are no cycles.

#include <stdint.h>

namespace tenon::runtime {

struct Allocation;
struct Device;

/// Holds a tensor, an object or working memory. One that is all zeros is empty.
struct HeapBuffer {
  void* data;
  /// Null if the data is an input, an output or a weight.
  Allocation* owner;
};

/// The memory of one context.
struct Heap {
  /// Small pieces come in multiples of a step, and are reused within a run.
  static constexpr int64_t kStep = 64;
  static constexpr int64_t kSizeClasses = 128;

  /// Null if there is no memory.
  void* take(uint64_t bytes);
  void give_back(void* memory, int64_t bytes);
  /// Frees the pieces that wait to be reused.
  void drain();
  /// Room that no other buffer shares, or null if there is no memory. The first `kept` bytes stay.
  void* reserve(HeapBuffer& buffer, int64_t bytes, int64_t kept = 0);
  /// The same for a tensor, which lies on the device if there is one.
  void* reserve_tensor(HeapBuffer& buffer, int64_t bytes, int64_t kept);
  /// An object that holds a copy of a payload, or null if there is no memory.
  void* construct(HeapBuffer& buffer, const int64_t* payload, int64_t sizes, int64_t values);

  static void retain(const HeapBuffer& buffer);
  /// Gives a buffer a value that is already retained for it. What that leaves unused is freed,
  /// without recursion.
  void assign(HeapBuffer& buffer, HeapBuffer value = {});
  /// Empties a buffer, unless it has plain memory to itself, which can serve the next run.
  void trim(HeapBuffer& buffer);
  /// Empties a buffer that has far more room than `bytes`.
  void shed(HeapBuffer& buffer, int64_t bytes);
  /// Empties a buffer that has far more room than was reserved in it since the last call.
  void shed_unused(HeapBuffer& buffer);
  /// Has libc return its free pages to the system, if the heap was once far larger than `needed`
  /// bytes. Otherwise one live allocation would keep all the freed ones below it resident.
  void return_pages(int64_t needed);

  const Device* device;
  /// In bytes.
  int64_t held;
  /// The most that it has held since the last call of `return_pages`.
  int64_t peak;
  /// The most that libc may still keep resident on its account.
  int64_t footprint;
  int64_t spare_bytes;
  /// For each size, a chain of pieces.
  void* spare[kSizeClasses];
};

}  // namespace tenon::runtime
