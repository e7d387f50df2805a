#include "support/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "support/error.h"
#include "support/job.h"

namespace tenon {

int64_t element_count(const Integers& shape) {
  constexpr int64_t kMostElements = int64_t{1} << 48;
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    model_error("shape [{}] has a negative size", join(shape, ","));
  }
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size > kMostElements / count) model_error("shape [{}] is too large", join(shape, ","));
    count *= size;
  }
  return count;
}

Tensor::Tensor(DType dtype, Integers shape, std::shared_ptr<const std::byte> data)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(std::move(data)) {}

Tensor Tensor::copy_of(DType dtype, Integers shape, const void* data) {
  const int64_t bytes = element_count(shape) * byte_size(dtype);
  return filled(dtype, std::move(shape), [&](std::byte* target) {
    std::copy_n(static_cast<const std::byte*>(data), bytes, target);
  });
}

bool Tensor::operator==(const Tensor& other) const {
  return dtype_ == other.dtype_ && shape_ == other.shape_ &&
         (size_ == 0 || data_ == other.data_ ||
          std::memcmp(data_.get(), other.data_.get(), bytes().size()) == 0);
}

std::shared_ptr<std::byte> Tensor::allocate(int64_t bytes) {
  auto* data = static_cast<std::byte*>(std::malloc(std::max<int64_t>(bytes, 1)));
  if (data == nullptr) out_of_memory(bytes, "a tensor");
  return {data, std::free};
}

}  // namespace tenon
