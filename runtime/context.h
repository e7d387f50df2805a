#pragma once

#include "runtime/frames.h"

struct TenonContext {
  /// Adds to the message, and returns null for the caller to pass on.
  decltype(nullptr) fail(tenon::runtime::Status cause, const char* words);

  TenonPool* pool;
  bool owns_pool;
  int threads;
  int (*should_stop)(TenonContext* context);
  /// The calls and the turns of loops in this run.
  int64_t steps;

  const tenon::runtime::Program* program;
  tenon::runtime::Heap heap;
  /// A frame for each entry, whose blocks are kept from run to run.
  tenon::runtime::Frame** entries;
  /// The one that is running.
  tenon::runtime::Frame* frame;
  int64_t* list;
  /// What `tenon_pass` was last given.
  int64_t callee;
  tenon::runtime::Block* passed;
  int64_t passed_count;

  tenon::runtime::Block scratch;
  int64_t scratch_stride;
  /// Whether the next launch uses it.
  bool has_fresh_scratch;
  /// For each input, room for a row-major copy.
  tenon::runtime::Block* copies;
  int64_t copy_count;
  tenon::runtime::Block events;
  int64_t event_count;

  /// By the number of a region's function.
  TenonCall* calls;
  tenon::runtime::Block workspace;

  int status;
  char message[1024];
};
