#pragma once

#include "runtime/abi.h"
#include "runtime/heap.h"

namespace tenon::runtime {

/// The first registers of one activation of a routine. Frames lie on the heap, so the depth of
/// calls does not depend on the thread's stack.
struct Frame {
  HeapBuffer* buffers() { return reinterpret_cast<HeapBuffer*>(this + 1); }

  TenonContext* context;
  const DLTensor* inputs;
  DLTensor* outputs;
  int64_t resume;
  Frame* caller;
  const Routine* routine;
};
static_assert(sizeof(Frame) == kFirstBufferRegister * sizeof(int64_t));

/// Returns null if there is no memory.
Frame* new_frame(TenonContext* context, int64_t routine);
void free_frame(Frame* frame);

/// Runs an entry and all that it calls, and returns the status. However the run ends, only the
/// entry's own working memory stays allocated.
int run_entry(TenonContext* context, int64_t entry, const DLTensor* inputs, DLTensor* outputs);

}  // namespace tenon::runtime
