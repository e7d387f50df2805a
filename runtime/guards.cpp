// Runs a kernel on copies of its buffers that touch pages which nothing may read. A buffer seldom
// fills whole pages, so the kernel runs twice: with each copy at their end, on one thread, and
// then at their start, on all.

#include "runtime/context.h"
#include "runtime/libc.h"

namespace tenon::runtime {
namespace {

/// A guard is large enough that even a stride of many rows lands in it, and is a multiple of any
/// page size.
constexpr size_t kGuardBytes = size_t{1} << 20;

/// An estimate of work that makes a launch use every thread.
constexpr int64_t kSharedWork = kWorkBetweenAsking / 2;

struct Copy {
  bool make(const void* source, size_t size, bool is_written, bool at_end) {
    const size_t page = os::page_bytes();
    const size_t room = (size + page - 1) / page * page;
    mapped = room + (2 * kGuardBytes);
    mapping = os::map_pages(mapped);
    if (mapping == nullptr) return false;
    data = mapping + kGuardBytes + (at_end ? room - size : 0);
    if (size == 0) return true;
    if (!os::allow_access(mapping + kGuardBytes, room, true)) return false;
    if (source != nullptr) memcpy(data, source, size);
    return is_written || os::allow_access(mapping + kGuardBytes, room, false);
  }

  void unmap() {
    if (mapping != nullptr) os::unmap_pages(mapping, mapped);
    mapping = nullptr;
  }

  char* mapping;
  size_t mapped;
  char* data;
};

}  // namespace
}  // namespace tenon::runtime

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

void* tenon_launch_guarded(TenonContext* context, Kernel kernel, const int64_t* list, int64_t tasks,
                           int64_t words, int64_t buffers, int64_t scratch_bytes) {
  const int64_t* bytes = list + words;
  const int64_t* is_written = bytes + buffers;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto original = [&](int64_t i) { return reinterpret_cast<void*>(list[i]); };
  auto* arguments = allocate_zeroed<int64_t>(words);
  auto* copies = allocate_zeroed<Copy>(buffers + 1);
  void* const own_scratch = context->scratch.data;
  bool has_memory = arguments != nullptr && copies != nullptr;
  for (int side = 0; side < 2 && has_memory && context->status == Success; ++side) {
    const bool at_end = side == 0;
    memcpy(arguments, list, words * sizeof(int64_t));
    has_memory = copies[buffers].make(nullptr, scratch_bytes * (at_end ? 1 : context->threads),
                                      true, at_end);
    for (int64_t i = 0; i < buffers && has_memory; ++i) {
      has_memory = copies[i].make(original(i), bytes[i], is_written[i] != 0, at_end);
      arguments[i] = reinterpret_cast<int64_t>(copies[i].data);
    }
    // New pages are all zeros, as the start of scratch memory must be.
    context->scratch.data = copies[buffers].data;
    context->has_fresh_scratch = false;
    if (has_memory) tenon_launch(context, kernel, arguments, tasks, at_end ? 0 : kSharedWork, 0);
    for (int64_t i = 0; i < buffers && has_memory && !at_end; ++i) {
      if (is_written[i] != 0 && bytes[i] > 0) memcpy(original(i), copies[i].data, bytes[i]);
    }
    for (int64_t i = 0; i <= buffers; ++i) copies[i].unmap();
  }
  context->scratch.data = own_scratch;
  free(copies);
  free(arguments);
  if (!has_memory) return context->fail(OutOfMemory, "out of memory for guard pages");
  return context->status == Success ? context : nullptr;
}
