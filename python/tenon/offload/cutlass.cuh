// The functions that the CUTLASS back end's regions call. Each returns null, or an error message.

// CUTLASS's other convolution headers need this one first.
#include <cutlass/conv/conv2d_problem_size.h>
//
#include <cutlass/conv/device/implicit_gemm_convolution.h>
#include <cutlass/conv/kernel/default_conv2d_fprop.h>
#include <cutlass/conv/kernel/default_conv2d_fprop_with_broadcast.h>
#include <cutlass/epilogue/thread/activation.h>
#include <cutlass/epilogue/thread/linear_combination_generic.h>
#include <cutlass/epilogue/thread/linear_combination_residual_block.h>
#include <cutlass/gemm/device/gemm.h>

namespace {

using cutlass::gemm::GemmShape;
using Half = cutlass::half_t;
using Swizzle = cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>;

template <typename T>
using Identity = cutlass::epilogue::thread::Identity<T>;
template <typename T>
using Relu = cutlass::epilogue::thread::ReLu<T>;
template <typename T>
using Gelu = cutlass::epilogue::thread::GELU<T>;
template <typename T>
using Sigmoid = cutlass::epilogue::thread::Sigmoid<T>;

/// CUTLASS's own tanh is accurate to only 11 bits.
template <typename Fragment>
struct Tanh {
  static constexpr bool kIsHeavy = true;

  CUTLASS_HOST_DEVICE Fragment operator()(Fragment values) const {
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < Fragment::kElements; ++i) values[i] = tanhf(values[i]);
    return values;
  }
};

/// Tile shapes. float32 avoids tensor cores, which would round the operands.
template <typename T>
struct Tiles {
  using Unit = cutlass::arch::OpClassSimt;
  using Generation = cutlass::arch::Sm50;
  using Block = GemmShape<64, 64, 8>;
  using Warp = GemmShape<32, 64, 8>;
  using Instruction = GemmShape<1, 1, 1>;
  static constexpr int kStages = 2;
  static constexpr int kAlignment = 1;
};

template <>
struct Tiles<Half> {
  using Unit = cutlass::arch::OpClassTensorOp;
  using Generation = cutlass::arch::Sm80;
  using Block = GemmShape<64, 64, 32>;
  using Warp = GemmShape<32, 32, 32>;
  using Instruction = GemmShape<16, 8, 16>;
  static constexpr int kStages = 4;
  static constexpr int kAlignment = 8;
};

/// The operands are of type `T`, and the bias and the result of `Result`. The bias is the matrix
/// that is added, with a stride of 0 between its rows.
template <typename T, typename Result, template <typename> class Activation>
using Epilogue = cutlass::epilogue::thread::LinearCombinationGeneric<
    Activation, Result, Tiles<T>::kAlignment * sizeof(T) / sizeof(Result), float, float>;

constexpr const char* kTooLarge = "CUTLASS takes no tensor of 2 GB or more";

template <typename T>
bool fits(int64_t elements) {
  return elements <= INT32_MAX / int64_t{sizeof(T)};
}

template <typename Operation>
const char* launch(TenonCall* call, const typename Operation::Arguments& arguments) {
  cutlass::Status status = Operation::can_implement(arguments);
  if (status == cutlass::Status::kSuccess)
    status = Operation()(arguments, nullptr, static_cast<cudaStream_t>(call->stream));
  return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
}

template <typename T, typename Result, template <typename> class Activation>
const char* multiply(TenonCall* call, void* x, void* w, void* bias, void* y, int64_t rows,
                     int depth, int columns) {
  using Own = Tiles<T>;
  using Rows = cutlass::layout::RowMajor;
  using Gemm =
      cutlass::gemm::device::Gemm<T, Rows, T, Rows, Result, Rows, float, typename Own::Unit,
                                  typename Own::Generation, typename Own::Block, typename Own::Warp,
                                  typename Own::Instruction, Epilogue<T, Result, Activation>,
                                  Swizzle, Own::kStages>;
  if (rows == 0) return nullptr;
  if (!fits<T>(rows * depth) || !fits<Result>(rows * columns) || !fits<T>(int64_t{depth} * columns))
    return kTooLarge;
  return launch<Gemm>(call, {{static_cast<int>(rows), columns, depth},
                             {static_cast<const T*>(x), Rows(depth)},
                             {static_cast<const T*>(w), Rows(columns)},
                             {static_cast<const Result*>(bias != nullptr ? bias : y), Rows(0)},
                             {static_cast<Result*>(y), Rows(columns)},
                             {1.0F, bias != nullptr ? 1.0F : 0.0F}});
}

using ChannelsLast = cutlass::layout::TensorNHWC;

/// `addend` is what the epilogue reads beside the sums. With `is_bias`, it has one row for all.
/// `more` are the rest of the kernel's arguments.
template <typename Kernel, typename... More>
const char* launch_convolution(TenonCall* call, void* x, void* w, void* addend, bool is_bias,
                               void* y, const Convolution& c, More... more) {
  using T = typename Kernel::ElementA;
  using Result = typename Kernel::ElementC;
  const int64_t results = c.batch * c.filters * c.output_height * c.output_width;
  if (results == 0) return nullptr;
  if (!fits<Result>(results) || !fits<T>(c.batch * c.channels * c.height * c.width))
    return kTooLarge;
  const cutlass::conv::Conv2dProblemSize size(
      c.batch, c.height, c.width, c.channels, c.filters, c.window_height, c.window_width,
      c.output_height, c.output_width, c.top, c.left, c.stride_down, c.stride_across,
      c.dilation_down, c.dilation_across, cutlass::conv::Mode::kCrossCorrelation);
  const ChannelsLast packed = ChannelsLast::packed(size.output_extent());
  return launch<cutlass::conv::device::ImplicitGemmConvolution<Kernel>>(
      call, {size,
             {static_cast<T*>(x), ChannelsLast::packed(size.activation_extent())},
             {static_cast<T*>(w), ChannelsLast::packed(size.filter_extent())},
             {static_cast<Result*>(addend != nullptr ? addend : y),
              is_bias ? ChannelsLast(ChannelsLast::Stride(0)) : packed},
             {static_cast<Result*>(y), packed},
             {1.0F, addend != nullptr ? 1.0F : 0.0F},
             cutlass::conv::SplitKMode::kSerial,
             more...});
}

/// The images and the weights are channels-last.
template <typename T, typename Result, template <typename> class Activation>
const char* convolve(TenonCall* call, void* x, void* w, void* bias, void* y, const Convolution& c) {
  using Own = Tiles<T>;
  using Kernel = typename cutlass::conv::kernel::DefaultConv2dFprop<
      T, ChannelsLast, T, ChannelsLast, Result, ChannelsLast, float, typename Own::Unit,
      typename Own::Generation, typename Own::Block, typename Own::Warp, typename Own::Instruction,
      Epilogue<T, Result, Activation>, Swizzle, Own::kStages, cutlass::arch::OpMultiplyAdd,
      cutlass::conv::IteratorAlgorithm::kOptimized>::Kernel;
  return launch_convolution<Kernel>(call, x, w, bias, true, y, c);
}

/// Computes `Activation(convolution + bias + residual)` in one kernel. The residual is the matrix
/// that is added, and the bias is a vector that the epilogue broadcasts, which may be null.
template <typename T, typename Result, template <typename> class Activation>
const char* convolve_and_add(TenonCall* call, void* x, void* w, void* bias, void* residual, void* y,
                             const Convolution& c) {
  using Own = Tiles<T>;
  using Block = cutlass::epilogue::thread::LinearCombinationResidualBlock<
      Result, float, float, Result, Epilogue<T, Result, Activation>::kCount, Identity,
      cutlass::plus, Activation>;
  using Kernel = typename cutlass::conv::kernel::DefaultConv2dFpropWithBroadcast<
      T, ChannelsLast, T, ChannelsLast, Result, ChannelsLast, float, typename Own::Unit,
      typename Own::Generation, typename Own::Block, typename Own::Warp, typename Own::Instruction,
      Block, Swizzle, Own::kStages, cutlass::arch::OpMultiplyAdd,
      cutlass::conv::IteratorAlgorithm::kOptimized>::Kernel;
  return launch_convolution<Kernel>(call, x, w, residual, false, y, c, bias);
}

const char* last_error() {
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

constexpr int kThreads = 256;

template <typename From, typename To>
__global__ void convert_elements(const From* source, To* target, int count) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i < count) target[i] = static_cast<To>(source[i]);
}

template <typename From, typename To>
const char* convert(TenonCall* call, void* source, void* target, int64_t count) {
  if (!fits<From>(count) || !fits<To>(count)) return kTooLarge;
  if (count == 0) return nullptr;
  convert_elements<<<(count + kThreads - 1) / kThreads, kThreads, 0,
                     static_cast<cudaStream_t>(call->stream)>>>(static_cast<const From*>(source),
                                                                static_cast<To*>(target), count);
  return last_error();
}

constexpr int kSide = 32;

template <typename From, typename To>
__global__ void transpose_tiles(const From* source, To* target, int rows, int columns) {
  __shared__ From tile[kSide][kSide + 1];
  const int across = (columns + kSide - 1) / kSide;
  const int tiles = across * ((rows + kSide - 1) / kSide);
  const int start = blockIdx.x / tiles * rows * columns;
  const int top = blockIdx.x % tiles / across * kSide;
  const int left = blockIdx.x % across * kSide;
  const int lane = threadIdx.x;
  for (int i = threadIdx.y; i < kSide; i += blockDim.y) {
    if (top + i < rows && left + lane < columns)
      tile[i][lane] = source[start + (top + i) * columns + left + lane];
  }
  __syncthreads();
  for (int i = threadIdx.y; i < kSide; i += blockDim.y) {
    if (left + i < columns && top + lane < rows)
      target[start + (left + i) * rows + top + lane] = static_cast<To>(tile[lane][i]);
  }
}

/// Transposes each matrix of a batch.
template <typename From, typename To>
const char* transpose(TenonCall* call, void* source, void* target, int64_t batch, int64_t rows,
                      int64_t columns) {
  if (!fits<From>(batch * rows * columns) || !fits<To>(batch * rows * columns)) return kTooLarge;
  const int64_t tiles = batch * ((rows + kSide - 1) / kSide) * ((columns + kSide - 1) / kSide);
  if (tiles == 0) return nullptr;
  transpose_tiles<<<tiles, dim3(kSide, 8), 0, static_cast<cudaStream_t>(call->stream)>>>(
      static_cast<const From*>(source), static_cast<To*>(target), rows, columns);
  return last_error();
}

}  // namespace
