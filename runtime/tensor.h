#pragma once

// DLPack tensors: their sizes and strides, and those that the runtime allocates for its callers.

#include "runtime/abi.h"

namespace tenon::runtime {

inline bool is_on_cuda(const DLTensor& tensor) { return tensor.device.device_type == kDLCUDA; }
inline bool is_resident(const DLTensor& tensor) { return tensor.device.device_type == kResident; }
inline bool is_on_device(const DLTensor& tensor) {
  return is_on_cuda(tensor) || is_resident(tensor);
}

/// Returns -1 if a size is negative, or if the product is too large.
int64_t byte_count(const int64_t* shape, int64_t rank, int64_t bits);
inline int64_t byte_count(const DLTensor& tensor) {
  return byte_count(tensor.shape, tensor.ndim, tensor.dtype.bits);
}
bool is_row_major(const DLTensor& tensor);
/// Copies the elements of a tensor that has strides, and is not empty, into row-major order. Its
/// first element is read from `source`, and axes before `axis` are left out. Returns the copy's
/// end.
char* copy_elements(char* target, const char* source, const DLTensor& tensor, int axis = 0);

/// Makes a row-major tensor that `tenon_release` frees, or returns false if there is no memory. One
/// allocation holds its shape, a mark, its strides and its elements. With a `lender`, the elements
/// lie on its device, and the allocation holds the lender in their place.
bool allocate_tensor(DLTensor& tensor, DLDataType type, int64_t rank, const int64_t* shape,
                     const Lender* lender = nullptr);
/// The lender of a tensor that the runtime allocated, or null if that is in the CPU's memory.
const Lender* lender_of(const DLTensor& tensor);
/// Allocates `target` as a row-major copy of a tensor in the CPU's memory, or returns false.
bool copy_tensor(DLTensor& target, const DLTensor& source);

/// An output's mark is `kPending` until its run ends, so that a failed run frees only the outputs
/// that it allocated itself. `tenon_release` frees only a tensor that is marked `kDelivered`.
constexpr uint64_t kPending = 0x54656e6f6e4f7574;
constexpr uint64_t kDelivered = ~kPending;
/// Returns null unless the tensor is laid out as `allocate_tensor` does it.
uint64_t* mark_of(const DLTensor& tensor);

}  // namespace tenon::runtime
