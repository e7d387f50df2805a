// Plain loops in the place of `cutlass.cuh`, on the mock driver's stream.

#include <dlfcn.h>

#include <cmath>
#include <functional>

namespace {

using Half = _Float16;
constexpr auto Identity = [](float x) { return x; };
constexpr auto Relu = [](float x) { return x < 0 ? 0 : x; };
constexpr auto Gelu = [](float x) { return x / 2 * (1 + std::erf(x / std::sqrt(2.0F))); };
constexpr auto Sigmoid = [](float x) { return 1 / (1 + std::exp(-x)); };
constexpr auto Tanh = [](float x) { return std::tanh(x); };

const char* later(TenonCall* call, const std::function<void()>& work) {
  void* enqueue = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "mock_enqueue");
  reinterpret_cast<void (*)(void*, const std::function<void()>&)>(enqueue)(call->stream, work);
  return nullptr;
}

template <typename T>
float at(const void* tensor, int64_t index) {
  return tensor != nullptr ? static_cast<const T*>(tensor)[index] : 0;
}

template <typename T, typename Result, auto Activation>
const char* multiply(TenonCall* call, void* x, void* w, void* bias, void* y, int64_t rows,
                     int depth, int columns) {
  return later(call, [=] {
    for (int64_t i = 0; i < rows * columns; ++i) {
      float sum = at<Result>(bias, i % columns);
      for (int k = 0; k < depth; ++k)
        sum += at<T>(x, i / columns * depth + k) * at<T>(w, k * columns + i % columns);
      static_cast<Result*>(y)[i] = Activation(sum);
    }
  });
}

template <typename T, typename Result, auto Activation>
const char* convolve_and_add(TenonCall* call, void* x, void* w, void* bias, void* residual, void* y,
                             const Convolution& c) {
  return later(call, [=] {
    const int64_t depth = c.window_height * c.window_width * c.channels;
    for (int64_t i = 0; i < c.batch * c.output_height * c.output_width * c.filters; ++i) {
      const int64_t line = i / c.filters / c.output_width;
      float sum = at<Result>(bias, i % c.filters) + at<Result>(residual, i);
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t row = line % c.output_height * c.stride_down - c.top +
                            k / c.channels / c.window_width * c.dilation_down;
        const int64_t column = i / c.filters % c.output_width * c.stride_across - c.left +
                               k / c.channels % c.window_width * c.dilation_across;
        if (row < 0 || row >= c.height || column < 0 || column >= c.width) continue;
        const int64_t pixel = (line / c.output_height * c.height + row) * c.width + column;
        sum += at<T>(x, pixel * c.channels + k % c.channels) * at<T>(w, i % c.filters * depth + k);
      }
      static_cast<Result*>(y)[i] = Activation(sum);
    }
  });
}

template <typename T, typename Result, auto Activation>
const char* convolve(TenonCall* call, void* x, void* w, void* bias, void* y, const Convolution& c) {
  return convolve_and_add<T, Result, Activation>(call, x, w, bias, nullptr, y, c);
}

template <typename From, typename To>
const char* convert(TenonCall* call, void* source, void* target, int64_t count) {
  return later(call, [=] {
    for (int64_t i = 0; i < count; ++i) static_cast<To*>(target)[i] = at<From>(source, i);
  });
}

template <typename From, typename To>
const char* transpose(TenonCall* call, void* source, void* target, int64_t batch, int64_t rows,
                      int64_t columns) {
  return later(call, [=] {
    for (int64_t i = 0, size = rows * columns; i < batch * size; ++i)
      static_cast<To*>(target)[i] =
          at<From>(source, i - i % size + i % rows * columns + i % size / rows);
  });
}

}  // namespace
