#pragma once

// Conversions between Python's arrays and the runtime's tensors. Neither copies elements.

#include <dlpack/dlpack.h>
#include <nanobind/ndarray.h>

#include <cstdlib>
#include <optional>
#include <vector>

namespace tenon::python {

namespace nb = nanobind;

using InputArray = nb::ndarray<nb::ro>;

/// An input's DLPack type code, where its array has only the bits, as unsigned integers.
using TypeCode = std::optional<uint8_t>;

inline DLTensor to_tensor(const InputArray& array, TypeCode code) {
  return {.data = const_cast<void*>(array.data()),
          .device = {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
          .ndim = static_cast<int32_t>(array.ndim()),
          .dtype = {code.value_or(array.dtype().code), array.dtype().bits, array.dtype().lanes},
          .shape = const_cast<int64_t*>(array.shape_ptr()),
          .strides = const_cast<int64_t*>(array.stride_ptr()),
          .byte_offset = 0};
}

/// Takes over a tensor that the runtime allocated in the CPU's memory. A type that NumPy cannot
/// take through DLPack arrives as unsigned integers.
inline nb::object to_numpy(const DLTensor& tensor) {
  const std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.ndim);
  const auto [code, bits, lanes] = tensor.dtype;
  // This frees it as `tenon_release` would, without keeping the library or its contexts alive.
  const nb::capsule owner(tensor.shape, [](void* start) noexcept { std::free(start); });
  const bool is_raw = code > kDLFloat && code != kDLBool;
  return nb::ndarray<nb::numpy>(tensor.data, shape.size(), shape.data(), owner, nullptr,
                                {is_raw ? uint8_t{kDLUInt} : code, bits, lanes})
      .cast();
}

}  // namespace tenon::python
