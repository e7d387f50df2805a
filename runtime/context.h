#pragma once

#include "runtime/abi.h"

namespace tenon::runtime {

/// Memory that is kept from run to run, and only grows.
struct Block {
  /// Null if there is no memory. When it grows, only the first `kept` bytes stay.
  void* reserve(int64_t bytes, int64_t kept = 0);

  void* data;
  int64_t capacity;
};

}  // namespace tenon::runtime

struct TenonContext {
  /// Adds to the message, and returns null for the caller to pass on.
  decltype(nullptr) fail(tenon::runtime::Status cause, const char* words);

  TenonPool* pool;
  bool owns_pool;
  int threads;

  tenon::runtime::Block frame;
  tenon::runtime::Block* blocks;
  int64_t block_count;
  tenon::runtime::Block scratch;
  int64_t scratch_stride;
  /// Whether the next launch uses it.
  bool has_fresh_scratch;
  /// For each input, room for a row-major copy.
  tenon::runtime::Block* copies;
  int64_t input_count;
  tenon::runtime::Block events;
  int64_t event_count;

  int status;
  char message[1024];
};
