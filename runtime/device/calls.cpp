// What a host program asks of the device during a run.

#include "runtime/context.h"
#include "runtime/device/driver.h"
#include "runtime/tensor.h"

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

namespace {

/// Returns room in the host's memory that lasts until the next fetch.
char* room_to_fetch(TenonContext* context, int64_t bytes) {
  auto* room = static_cast<char*>(context->heap.reserve(context->fetched, bytes));
  return room != nullptr ? room : context->fail_to_allocate(bytes, "a copy from the GPU");
}

/// `Device::end` says what has failed.
const void* once_arrived(const char* room) {
  driver::wait();
  return driver::has_failed() ? nullptr : room;
}

}  // namespace

const void* tenon_device_input(TenonContext* context, const DLTensor* inputs, int64_t position,
                               int64_t buffer, const void* data) {
  const DLTensor& input = inputs[position];
  const int64_t bytes = byte_count(input);
  const bool is_ready = is_on_cuda(input) && is_row_major(input) &&
                        reinterpret_cast<uintptr_t>(data) % kDeviceAlignment == 0;
  if (bytes > 0 && (is_ready || is_resident(input))) return data;
  auto* own = static_cast<char*>(tenon_reserve(context, buffer, bytes, 0));
  if (own == nullptr || bytes == 0 || driver::has_failed()) return own;
  const auto* source = static_cast<const char*>(data);
  if (!is_on_cuda(input)) {
    driver::upload(own, source, bytes);
  } else if (is_row_major(input)) {
    driver::copy(own, source, bytes);
  } else {
    driver::cuda()->gather(own, source, input);
  }
  return own;
}

void* tenon_device_output(TenonContext* context, const DLTensor* outputs, int64_t position,
                          int64_t buffer, int64_t bytes) {
  const DLTensor& output = outputs[position];
  if (!is_on_device(output)) return tenon_reserve(context, buffer, bytes, 0);
  void* data = static_cast<char*>(output.data) + output.byte_offset;
  tenon_share(context, buffer, data, nullptr);
  return data;
}

void tenon_device_deliver(const DLTensor* outputs, int64_t position, const void* source) {
  const DLTensor& output = outputs[position];
  const int64_t bytes = byte_count(output);
  if (bytes == 0 || is_on_device(output) || driver::has_failed()) return;
  driver::download(static_cast<char*>(output.data) + output.byte_offset,
                   static_cast<const char*>(source), bytes);
}

void tenon_device_copy(void* target, const void* source, int64_t bytes) {
  if (bytes > 0 && !driver::has_failed())
    driver::copy(static_cast<char*>(target), static_cast<const char*>(source), bytes);
}

void tenon_device_wait() { driver::wait(); }

const void* tenon_device_fetch(TenonContext* context, const void* source, int64_t bytes) {
  char* room = room_to_fetch(context, bytes);
  if (room == nullptr || driver::has_failed()) return nullptr;
  driver::download(room, static_cast<const char*>(source), bytes);
  return once_arrived(room);
}

const void* tenon_device_fetch_flags(TenonContext* context, const char* const* flags,
                                     int64_t count) {
  char* room = room_to_fetch(context, count);
  if (room == nullptr) return nullptr;
  for (int64_t i = 0; i < count && !driver::has_failed(); ++i)
    driver::download(room + i, flags[i], 1);
  return once_arrived(room);
}

int64_t tenon_device_launch(int64_t shader, const int64_t* arguments, int64_t groups,
                            int64_t is_timed) {
  if (groups <= 0 || driver::has_failed()) return 0;
  if (is_timed != 0) return driver::time_launch(shader, arguments, groups);
  driver::launch(shader, arguments, groups);
  return 0;
}
