#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "support/dtype.h"

namespace tenon {

using Integers = std::vector<int64_t>;

/// The size of a cache line in bytes, on every target.
constexpr int kCacheLine = 64;

/// The product of `shape`. A negative size, or more elements than memory could hold, is an error.
int64_t element_count(const Integers& shape);

/// Immutable row-major data. Copies share it. It need not be aligned: weights are read in place.
class Tensor {
 public:
  /// `data` may alias whatever keeps it alive, such as a mapped file.
  Tensor(DType dtype, Integers shape, std::shared_ptr<const std::byte> data);

  /// Allocates the data, and calls `fill` with a pointer to it.
  template <typename Fill>
  static Tensor filled(DType dtype, Integers shape, const Fill& fill) {
    const std::shared_ptr<std::byte> data = allocate(element_count(shape) * byte_size(dtype));
    fill(data.get());
    return {dtype, std::move(shape), data};
  }

  static Tensor copy_of(DType dtype, Integers shape, const void* data);

  DType dtype() const { return dtype_; }
  const Integers& shape() const { return shape_; }
  int64_t size() const { return size_; }
  std::span<const std::byte> bytes() const {
    return {data_.get(), static_cast<size_t>(size_ * byte_size(dtype_))};
  }

  bool operator==(const Tensor& other) const;

 private:
  static std::shared_ptr<std::byte> allocate(int64_t bytes);

  DType dtype_;
  Integers shape_;
  int64_t size_;
  std::shared_ptr<const std::byte> data_;
};

}  // namespace tenon
