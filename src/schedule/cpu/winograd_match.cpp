// Recognises the convolutions that the Winograd template can compute.

#include <cmath>

#include "expr/narrow.h"
#include "kernel/axes.h"
#include "schedule/cpu/winograd.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

/// Finds the axis of M along which the reduction axis `tap` moves the window.
std::optional<SpatialAxis> find_spatial_axis(const Contraction& contraction, const Expr& tap) {
  constexpr int64_t kMostTaps = 16;
  const Expr& lhs = contraction.lhs.view;
  const Expr position = viewed_load(lhs).operand(0);
  const auto step = stride_along(position, tap);
  if (!step || tap.extent().as_integer().value_or(kLargestSize) > kMostTaps) return std::nullopt;
  for (const Expr& row : contraction.rows) {
    const auto stride = stride_along(position, row);
    const int64_t dilation = floor_div(*step, stride.value_or(0)).as_integer().value_or(0);
    if (dilation < 1 || stride.value_or(0) * dilation != *step) continue;
    // The test for padding must also depend only on `row + tap * dilation`.
    const Expr sum = variable("sum", DType::Index);
    const Expr by_sum = substitute(lhs, {{row, sum}, {tap, 0}});
    if (substitute(by_sum, {{sum, row + tap * dilation}}) == lhs)
      return SpatialAxis{row, tap, dilation};
  }
  return std::nullopt;
}

/// Gives all the groups one column, if they lie side by side and each fills whole vectors.
bool join_groups(WinogradConvolution& conv, int64_t lanes) {
  Contraction& contraction = conv.contraction;
  const Expr group = contraction.batch[0];
  const auto groups = group.extent().as_integer();
  if (contraction.batch.size() > 1 || !groups || conv.n() % lanes != 0 ||
      stride_along(contraction.lhs.load().operand(0), group) != conv.channel.extent() ||
      depends_on(guard_of(contraction.lhs.view), group)) {
    return false;
  }
  contraction.rhs.view = substitute(contraction.rhs.view, join_group_axis(conv.nest, contraction));
  contraction.lhs.view = substitute(contraction.lhs.view, {{group, 0}});
  contraction.column = conv.nest.axes.back();
  conv.groups = *groups;
  return true;
}

/// Transformed bytes need 16 bits. So a convolution of bytes gains only where the direct sum would
/// also multiply pairs of int16. Returns that instruction, if four times any sum fits an int32.
const MatrixInstruction* instruction_for_bytes(const Kernel& kernel, const Contraction& contraction,
                                               const Target& target) {
  constexpr int64_t kLongestK = INT32_MAX / (4 * 255 * 128);
  const Expr k = product(extents_of(kernel.stages[0].nests[0].reduce_axes));
  if (contraction.lhs.view.type() != DType::UInt8 || contraction.rhs.view.type() != DType::Int8 ||
      !contraction.batch.empty() || k.bounds().high > kLongestK ||
      !kernel.is_constant(contraction.rhs.load().source()))
    return nullptr;
  const MatrixInstruction* direct = target.find_instruction({DType::UInt8, DType::Int8});
  return direct != nullptr && direct->lhs == DType::Int16 && direct->k == 2 ? direct : nullptr;
}

/// Whether the operand is float32, or is only widened to that from 16 bits.
bool is_float32(const Operand& operand) {
  return operand.type == DType::Float32 &&
         (operand.is_plain() || (operand.is_widened() && is_16_bit_float(operand.view.type())));
}

}  // namespace

int64_t WinogradConvolution::estimate_for_one_image(const Expr& size) const {
  const Exprs symbols = variables_in(extents_of(images));
  return estimate_size(substitute(size, symbols, Exprs(symbols.size(), 1)));
}

std::optional<WinogradConvolution> as_winograd_convolution(const Kernel& kernel,
                                                           const Target& target, DType type) {
  // This many words fill a vector of any target.
  constexpr int64_t kFewestChannelWords = 16;
  auto contraction = as_contraction(kernel, kernel.stages[0]);
  if (!contraction) return std::nullopt;
  const MatrixInstruction* instruction = nullptr;
  if (contraction->multiplies_narrow_integers()) {
    instruction = instruction_for_bytes(kernel, *contraction, target);
  } else if (is_float32(contraction->lhs) && is_float32(contraction->rhs)) {
    instruction = target.find_instruction({type, type});
  }
  contraction->lhs = {contraction->lhs.view};
  contraction->rhs = {contraction->rhs.view};
  const Expr& lhs = contraction->lhs.view;
  if (instruction == nullptr || instruction->layout != MatrixInstruction::Layout::Dot ||
      !contraction->column.extent().is_constant() ||
      !std::isfinite(cast(DType::Float32, fill_of(lhs)).as_real().value_or(0))) {
    return std::nullopt;
  }

  WinogradConvolution result{kernel.stages[0].nests[0], *contraction, instruction,
                             contraction->rows};
  std::vector<SpatialAxis> axes;
  for (const Expr& one : result.nest.reduce_axes) {
    const bool is_padded = lhs.is(Kind::Guarded) && depends_on(lhs.operand(0), one);
    if (stride_along(viewed_load(lhs).operand(0), one) == Expr(1) && !is_padded &&
        one.extent().is_constant() && !result.channel.defined()) {
      result.channel = one;
      continue;
    }
    const auto spatial = find_spatial_axis(*contraction, one);
    if (!spatial || std::erase(result.images, spatial->position) == 0) return std::nullopt;
    axes.push_back(*spatial);
  }
  if (!result.channel.defined() || axes.empty() || axes.size() > 2) return std::nullopt;
  if (!contraction->batch.empty() && !join_groups(result, instruction->n)) return std::nullopt;
  const int64_t channels = result.channel.extent().bounds().low;
  if (channels < kFewestChannelWords * result.k_pack() || channels % result.k_pack() != 0)
    return std::nullopt;
  result.axes = {axes.size() == 2 ? axes[0] : SpatialAxis{axis("unit", 1), axis("unit", 1)},
                 axes.back()};
  return result;
}

}  // namespace tenon::cpu
