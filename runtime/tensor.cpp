#include "runtime/tensor.h"

#include "runtime/libc.h"

namespace tenon::runtime {
namespace {

/// The compiler's bound on any one dimension.
constexpr int64_t kLargestSize = int64_t{1} << 48;

size_t header_bytes(int64_t rank) { return (2 * rank * sizeof(int64_t)) + sizeof kPending; }

/// The data starts at the first cache line after the header.
void* after_header(int64_t* shape, int64_t rank) {
  char* end = reinterpret_cast<char*>(shape) + header_bytes(rank);
  return end + (-reinterpret_cast<uintptr_t>(end) & (kCacheLine - 1));
}

}  // namespace

int64_t byte_count(const int64_t* shape, int64_t rank, int64_t bits) {
  int64_t bytes = bits / 8;
  bool is_empty = false;
  bool overflows = false;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] < 0 || shape[axis] > kLargestSize) return -1;
    is_empty |= shape[axis] == 0;
    overflows |= __builtin_mul_overflow(bytes, shape[axis], &bytes) || bytes > kLargestSize;
  }
  if (is_empty) return 0;
  return overflows ? -1 : bytes;
}

bool is_row_major(const DLTensor& tensor) {
  int64_t expected = 1;
  for (int axis = tensor.ndim - 1; tensor.strides != nullptr && axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected) return false;
    expected *= tensor.shape[axis];
  }
  return true;
}

char* copy_elements(char* target, const char* source, const DLTensor& tensor, int axis) {
  const int64_t size = tensor.dtype.bits / 8;
  const bool is_row = axis + 1 == tensor.ndim && tensor.strides[axis] == 1;
  if (axis == tensor.ndim || is_row) {
    const int64_t bytes = is_row ? size * tensor.shape[axis] : size;
    return static_cast<char*>(memcpy(target, source, bytes)) + bytes;
  }
  for (int64_t i = 0; i < tensor.shape[axis]; ++i) {
    target = copy_elements(target, source + (i * tensor.strides[axis] * size), tensor, axis + 1);
  }
  return target;
}

bool allocate_tensor(DLTensor& tensor, DLDataType type, int64_t rank, const int64_t* shape,
                     const Lender* lender) {
  const int64_t bytes = byte_count(shape, rank, type.bits);
  const uint64_t own_bytes = lender != nullptr ? sizeof(void*) : bytes;
  // glibc seldom finds room for an aligned allocation in the last run's, so it would take fresh
  // pages each time.
  auto* start = static_cast<int64_t*>(
      bytes < 0 ? nullptr : allocate_unaligned(header_bytes(rank) + kCacheLine + own_bytes));
  if (start == nullptr) return false;
  void* data = after_header(start, rank);
  DLDevice device{kDLCPU, 0};
  if (lender != nullptr) {
    *static_cast<const Lender**>(data) = lender;
    data = lender->lend(bytes);
    device = lender->device();
  }
  if (data == nullptr) {
    free(start);
    return false;
  }
  tensor = {data, device, static_cast<int32_t>(rank), type, start, start + rank + 1, 0};
  int64_t stride = 1;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = stride;
    if (bytes > 0) stride *= shape[axis];
  }
  *mark_of(tensor) = kDelivered;
  return true;
}

const Lender* lender_of(const DLTensor& tensor) {
  if (!is_on_device(tensor) || tensor.data == nullptr) return nullptr;
  return *static_cast<const Lender**>(after_header(tensor.shape, tensor.ndim));
}

bool copy_tensor(DLTensor& target, const DLTensor& source) {
  if (!allocate_tensor(target, source.dtype, source.ndim, source.shape)) return false;
  const int64_t bytes = byte_count(source);
  if (bytes == 0) return true;
  const char* first = static_cast<const char*>(source.data) + source.byte_offset;
  if (is_row_major(source)) {
    memcpy(target.data, first, bytes);
  } else {
    copy_elements(static_cast<char*>(target.data), first, source);
  }
  return true;
}

uint64_t* mark_of(const DLTensor& tensor) {
  if (tensor.data == nullptr || tensor.shape == nullptr ||
      tensor.strides != tensor.shape + tensor.ndim + 1)
    return nullptr;
  if (!is_on_device(tensor) && tensor.data != after_header(tensor.shape, tensor.ndim))
    return nullptr;
  return reinterpret_cast<uint64_t*>(tensor.shape + tensor.ndim);
}

}  // namespace tenon::runtime

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C function cannot be inside it.

void tenon_release(DLTensor* output) {
  const uint64_t* mark = output != nullptr ? mark_of(*output) : nullptr;
  if (mark == nullptr || *mark != kDelivered) return;
  if (const Lender* lender = lender_of(*output))
    lender->take_back(output->data, byte_count(*output));
  free(output->shape);
  memset(output, 0, sizeof *output);
}
