// The part of the CUTLASS back end that needs no CUDA. It comes after `tenon/offload.h`.

#include <array>
#include <cstddef>
#include <cstdint>

namespace {

struct Convolution {
  int64_t batch, channels, height, width;
  int64_t filters, output_height, output_width;
  int64_t window_height, window_width;
  int64_t top, left;
  int64_t stride_down, stride_across;
  int64_t dilation_down, dilation_across;
};

/// A product of matrices, as a convolution of images that have one pixel.
constexpr Convolution pointwise(int64_t rows, int64_t depth, int64_t columns) {
  return {rows, depth, 1, 1, columns, 1, 1, 1, 1, 0, 0, 1, 1, 1, 1};
}

template <size_t Count>
const char* share_workspace(TenonCall* call, const std::array<int64_t, Count>& bytes,
                            std::array<void*, Count>& buffers) {
  const auto padded = [](int64_t size) { return (size + 63) / 64 * 64; };
  int64_t total = 0;
  for (const int64_t size : bytes) total += padded(size);
  auto* next = static_cast<char*>(call->workspace(call, total));
  if (next == nullptr) return "out of memory";
  for (size_t i = 0; i < buffers.size(); next += padded(bytes[i++])) buffers[i] = next;
  return nullptr;
}

}  // namespace
