#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "expr/narrow.h"
#include "expr/walk.h"
#include "kernel/classify.h"
#include "kernel/fuse.h"

namespace tenon {
namespace {

/// The narrowest range that holds a constant, among those for which a faster micro-kernel exists.
Interval range_of(const Tensor& tensor) {
  constexpr auto kRanges = std::to_array<Interval>(
      {{0, 15}, {-8, 7}, {0, 31}, {-16, 15}, {0, 63}, {-32, 31}, kUnsaturatedWeights});
  if (tensor.dtype() != DType::Int8 && tensor.dtype() != DType::UInt8) return {};
  // The offset makes signed bytes compare as unsigned ones.
  const uint8_t offset = tensor.dtype() == DType::Int8 ? 128 : 0;
  uint8_t low = UINT8_MAX;
  uint8_t high = 0;
  for (const std::byte element : tensor.bytes()) {
    low = std::min<uint8_t>(low, static_cast<uint8_t>(element) + offset);
    high = std::max<uint8_t>(high, static_cast<uint8_t>(element) + offset);
  }
  const auto* const found = std::ranges::find_if(
      kRanges, [&](Interval range) { return range.contains({low - offset, high - offset}); });
  return found != kRanges.end() ? *found : Interval{};
}

void note_range(KernelCall& call, const Uses& uses) {
  const auto contraction = as_contraction(call.kernel, call.kernel.stages[0]);
  if (!contraction) return;
  const int buffer = contraction->rhs.load().source();
  if (const Tensor* weights = uses.constant(call.arguments[buffer]))
    call.kernel.buffers[buffer].range = range_of(*weights);
}

/// Tests the elements of a tensor, which need not be aligned.
template <typename Element, typename Test>
bool all_elements(const Tensor& tensor, const Test& holds) {
  const std::byte* data = tensor.bytes().data();
  for (int64_t i = 0; i < tensor.size(); ++i) {
    Element element = 0;
    std::memcpy(&element, data + (i * sizeof element), sizeof element);
    if (!holds(element)) return false;
  }
  return true;
}

bool may_be_infinite(const Tensor& tensor) {
  if (is_16_bit_float(tensor.dtype())) {
    const uint16_t exponent = tensor.dtype() == DType::Float16 ? 0x7c00 : 0x7f80;
    return !all_elements<uint16_t>(tensor,
                                   [&](uint16_t one) { return (one & exponent) != exponent; });
  }
  if (tensor.dtype() != DType::Float32) return is_real(tensor.dtype());
  return !all_elements<float>(tensor, [](float one) { return std::isfinite(one); });
}

void note_denormals(KernelCall& call, const Uses& uses) {
  for (size_t buffer = 0; buffer < call.kernel.buffers.size(); ++buffer) {
    if (!call.kernel.is_constant(static_cast<int>(buffer))) continue;
    const Tensor& tensor = *uses.constant(call.arguments[buffer]);
    call.kernel.buffers[buffer].is_denormal =
        tensor.dtype() == DType::Float32 && tensor.size() > 0 &&
        all_elements<float>(tensor, [](float one) { return std::fpclassify(one) == FP_SUBNORMAL; });
  }
}

void note_infinities(KernelCall& call, const Uses& uses, const Nest& nest) {
  const auto term = contraction_term(nest.term);
  if (!term || (!term->lhs.is_padded() && !term->rhs.is_padded())) return;
  for (const Expr& access : loads_in(nest.term)) {
    if (!call.kernel.is_constant(access.source())) continue;
    call.kernel.buffers[access.source()].may_be_infinite =
        may_be_infinite(*uses.constant(call.arguments[access.source()]));
  }
}

}  // namespace

void note_facts_of_weights(KernelCall& call, const Uses& uses) {
  note_range(call, uses);
  note_denormals(call, uses);
  for (const Nest& nest : call.kernel.stages[0].nests) note_infinities(call, uses, nest);
}

}  // namespace tenon
