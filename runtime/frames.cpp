// The call stack of a run, and the heap buffers of its frames.

#include "runtime/context.h"
#include "runtime/libc.h"
#include "runtime/limits.h"

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

namespace {

constexpr int64_t kWorkOfAStep = kWorkBetweenAsking / 256;

int64_t bytes_of(const Routine& routine) {
  return routine.register_count * int64_t{sizeof(int64_t)};
}

HeapBuffer& buffer_of(TenonContext* context, int64_t buffer) {
  return context->frame->buffers()[buffer];
}

/// The call stack of one run.
struct Stack {
  bool push() {
    if (tenon_step(context) == nullptr) return false;
    if (transfers == 0) held_before = context->heap.held;
    Frame* frame = nullptr;
    if (depth >= kDeepestCalls) {
      context->fail(OutOfMemory, "%s", kTooDeep);
    } else if (++transfers > kFewCalls && context->heap.held - held_before > kMostHeldBytes) {
      context->fail(OutOfMemory, "%s", kHoldsTooMuch);
    } else if (frame = new_frame(context, context->callee); frame == nullptr) {
      context->fail_to_allocate(bytes_of(context->program->routines[context->callee]), "a call");
    } else {
      frame->caller = context->frame;
      context->frame = frame;
      ++depth;
    }
    return frame != nullptr;
  }

  void pop() {
    Frame* frame = context->frame;
    context->frame = frame->caller;
    free_frame(frame);
    --depth;
  }

  TenonContext* context;
  int64_t depth = 0;
  int64_t transfers = 0;
  int64_t held_before = 0;
};

}  // namespace

Frame* tenon::runtime::new_frame(TenonContext* context, int64_t routine) {
  const Routine& sizes = context->program->routines[routine];
  auto* frame = static_cast<Frame*>(context->heap.take(bytes_of(sizes)));
  if (frame == nullptr) return nullptr;
  *frame = {context, nullptr, nullptr, routine, nullptr, &sizes};
  memset(frame->buffers(), 0, sizes.buffer_count * sizeof(HeapBuffer));
  return frame;
}

void tenon::runtime::free_frame(Frame* frame) {
  Heap& heap = frame->context->heap;
  for (int64_t i = 0; i < frame->routine->buffer_count; ++i) {
    if (frame->buffers()[i].owner != nullptr) heap.assign(frame->buffers()[i]);
  }
  heap.give_back(frame, bytes_of(*frame->routine));
}

int tenon::runtime::run_entry(TenonContext* context, int64_t entry, const DLTensor* inputs,
                              DLTensor* outputs) {
  Frame* first = context->frame = context->entries[entry];
  first->inputs = inputs;
  first->outputs = outputs;
  first->resume = entry;
  Stack stack{context};
  const Device* device = context->heap.device;
  if (device != nullptr) device->begin();
  context->begin_run();
  while (true) {
    const int signal =
        context->program->step(reinterpret_cast<int64_t*>(context->frame), context->list);
    if (signal < Calling) break;
    if (signal != Calling) stack.pop();
    if (signal == Returning || stack.push()) continue;
    for (int64_t i = 0; i < context->passed_count; ++i) context->heap.assign(context->passed[i]);
    break;
  }
  while (stack.depth > 0) stack.pop();
  for (int64_t i = 0; i < first->routine->buffer_count; ++i)
    context->heap.trim(first->buffers()[i]);
  context->heap.drain();
  // The device may still be reading the host's memory.
  if (device != nullptr) device->wait();
  if (context->status == OutOfMemory) context->release_memory();
  if (device != nullptr) device->end(context);
  return context->status;
}

void* tenon_step(TenonContext* context) {
  return context->may_do(kWorkOfAStep) ? context : nullptr;
}

void* tenon_reserve(TenonContext* context, int64_t buffer, int64_t bytes, int64_t kept) {
  // What a function computes may be kept by an object, or by each level of a recursion, so it must
  // not hold on to a far larger buffer.
  if (context->frame->caller != nullptr) context->heap.shed(buffer_of(context, buffer), bytes);
  void* start = context->heap.reserve_tensor(buffer_of(context, buffer), bytes, kept);
  if (start != nullptr) return start;
  return context->fail_to_allocate(
      bytes, context->heap.device != nullptr ? "tensors on the GPU" : "intermediate tensors");
}

void* tenon_reserve_scratch(TenonContext* context, int64_t bytes) {
  int64_t all = 0;
  context->scratch_stride = bytes;
  if (__builtin_mul_overflow(bytes, context->threads, &all)) all = -1;
  void* start = all < 0 ? nullptr : context->heap.reserve(context->scratch, all);
  context->has_fresh_scratch = start != nullptr && bytes > 0;
  return start != nullptr ? start : context->fail_to_allocate(all, "a kernel's scratch memory");
}

void tenon_swap(TenonContext* context, int64_t first, int64_t second) {
  const HeapBuffer held = buffer_of(context, first);
  buffer_of(context, first) = buffer_of(context, second);
  buffer_of(context, second) = held;
}

void tenon_share(TenonContext* context, int64_t buffer, void* data, void* owner) {
  const HeapBuffer value{data, static_cast<Allocation*>(owner)};
  Heap::retain(value);
  context->heap.assign(buffer_of(context, buffer), value);
}

void* tenon_construct(TenonContext* context, int64_t buffer, int64_t sizes, int64_t values) {
  void* object = context->heap.construct(buffer_of(context, buffer), context->list, sizes, values);
  if (object != nullptr) return object;
  return context->fail_to_allocate((sizes + (2 * values)) * int64_t{sizeof(int64_t)}, "an object");
}

void tenon_pass(TenonContext* context, int64_t callee, int64_t sizes, int64_t values) {
  context->callee = callee;
  context->passed = reinterpret_cast<HeapBuffer*>(context->list + sizes);
  context->passed_count = values;
  for (int64_t i = 0; i < values; ++i) Heap::retain(context->passed[i]);
}

void tenon_take(TenonContext* context, int64_t buffer, int64_t word) {
  context->heap.assign(buffer_of(context, buffer),
                       *reinterpret_cast<HeapBuffer*>(context->list + word));
}

void tenon_field(TenonContext* context, int64_t buffer, const int64_t* object, int64_t word) {
  const auto* field = reinterpret_cast<const HeapBuffer*>(object + word);
  tenon_share(context, buffer, field->data, field->owner);
}
