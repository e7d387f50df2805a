#include "passes/weight_rounding.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "expr/arithmetic.h"
#include "interpreter/evaluate.h"
#include "passes/editor.h"
#include "support/parallel.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// Compilers do not vectorise a sum of floats by themselves.
constexpr int kLanes = 4;
using Floats = float __attribute__((ext_vector_type(kLanes)));

/// Adding and then subtracting this rounds a float to an integer.
constexpr float kShifter = 3 << 22;

template <typename T>
T code_of(T steps, float half) {
  const T low = steps < -half ? -half : steps;
  return (low > half - 1 ? half - 1 : low) + kShifter - kShifter;
}

/// Calls `visit` with vectors that cover the group, and have zeros beyond it.
void for_each_vector(std::span<const float> group, const auto& visit) {
  Floats vector;
  size_t start = 0;
  for (; start + kLanes <= group.size(); start += kLanes) {
    std::memcpy(&vector, &group[start], sizeof vector);
    visit(vector);
  }
  if (start == group.size()) return;
  vector = 0;
  for (size_t i = 0; start + i < group.size(); ++i) vector[i] = group[start + i];
  visit(vector);
}

/// The weight of the largest magnitude, with its sign.
float find_peak(std::span<const float> group) {
  Floats low = 0;
  Floats high = 0;
  for_each_vector(group, [&](Floats x) {
    low = x < low ? x : low;
    high = x > high ? x : high;
  });
  const float lowest = std::min({low[0], low[1], low[2], low[3]});
  const float highest = std::max({high[0], high[1], high[2], high[3]});
  return -lowest >= highest ? lowest : highest;
}

/// Few bits have so few codes that the peak takes the extra, lowest one, whatever its sign. This
/// tries some steps around that, fits a scale to each one's codes by least squares, and keeps the
/// best. Large weights count for more, since a model relies on them.
float search_scale(std::span<const float> group, float peak, float half) {
  // Each lane tries one step. A weight's importance is its square, over the peak's, plus this.
  constexpr float kLeastImportance = 0.1;
  const Floats steps = -(half + Floats{0, -0.4, 0.4, 0.8});
  const float inverse = 1 / peak;
  Floats products = 0;
  Floats squares = 0;
  for (const float weight : group) {
    const float x = weight * inverse;
    const Floats codes = code_of(x * steps, half);
    const Floats weighted = codes * ((x * x) + kLeastImportance);
    products += weighted * x;
    squares += weighted * codes;
  }
  const Floats scales = products / squares;
  const Floats fits = scales * products;
  int best = 0;
  for (int i = 1; i < kLanes; ++i) best = fits[i] > fits[best] ? i : best;
  return scales[best] * peak;
}

/// Rounds to a value that float16 holds. A subnormal one goes up, so that no code is clipped.
float round_to_half(float scale) {
  constexpr float kSmallestNormal = 0x1p-14;
  constexpr float kSmallest = 0x1p-24;
  constexpr uint32_t kDropped = (1 << 13) - 1;
  if (std::abs(scale) < kSmallestNormal)
    return std::copysign(std::ceil(std::abs(scale) / kSmallest) * kSmallest, scale);
  return std::bit_cast<float>((std::bit_cast<uint32_t>(scale) + (kDropped / 2)) & ~kDropped);
}

float quantize_group(std::span<const float> group, int bits, DType scale_type, int8_t* codes) {
  const auto half = static_cast<float>(1 << (bits - 1));
  const float peak = find_peak(group);
  float scale = bits < 8 ? peak / -half : std::abs(peak) / (half - 1);
  if (bits < 8 && std::isnormal(scale)) scale = search_scale(group, peak, half);
  if (scale_type == DType::Float16) scale = round_to_half(scale);
  const float divisor = scale != 0 ? scale : 1;
  for (const float weight : group) *codes++ = static_cast<int8_t>(code_of(weight / divisor, half));
  return scale;
}

}  // namespace

Tensor round_to_type(DType type, const Tensor& weights) {
  const Exprs axes = make_axes("i", to_exprs(weights.shape()));
  return evaluate({axes, cast(type, load(DType::Float32, 0, axes))},
                  [&](int) -> const Tensor& { return weights; });
}

std::vector<Tensor> round_to_codes(const Tensor& weights, int bits, size_t rank, DType scale_type) {
  const Integers shape = take(weights.shape(), rank);
  const int64_t groups = element_count(shape);
  const int64_t size = weights.size() / groups;
  std::vector<float> scales(groups);
  const Tensor codes = Tensor::filled(DType::Int8, weights.shape(), [&](std::byte* data) {
    const int64_t threads = compiler_threads();
    parallel_for(threads, [&](int64_t share) {
      for (int64_t i = groups * share / threads; i < groups * (share + 1) / threads; ++i) {
        scales[i] = quantize_group(floats_of(weights).subspan(i * size, size), bits, scale_type,
                                   reinterpret_cast<int8_t*>(data) + (i * size));
      }
    });
  });
  return {codes, round_to_type(scale_type, Tensor::copy_of(DType::Float32, shape, scales.data()))};
}

}  // namespace tenon
