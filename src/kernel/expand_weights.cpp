#include "expr/narrow.h"
#include "kernel/classify.h"
#include "kernel/fuse.h"

namespace tenon {
namespace {

bool gains_from_expanding(const Kernel& kernel, const Contraction& contraction,
                          const Target& target, std::optional<DType> precision) {
  const Operand& rhs = contraction.rhs;
  const int buffer = rhs.load().source();
  if (rhs.type != DType::Float32 || rhs.is_plain() || !kernel.is_constant(buffer)) return false;
  if (contraction.has_scaled_codes()) return false;
  // These are converted to the precision when they are packed, which does not grow them.
  if (is_16_bit_float(rhs.view.type())) return !precision;
  // A k step on packed words loads several elements of each row.
  if (target.processor.hoists_loads) return true;
  // The micro-kernel for 4 bits multiplies int16, which only a far faster instruction beats.
  constexpr int64_t kNibbleValues = 16;
  constexpr double kLeastGain = 4;
  const auto [low, high] = kernel.buffers[buffer].range;
  if (high >= kNibbleValues || high - low >= kNibbleValues) return true;
  const auto cost = [&](DType type) {
    return target.find_instruction({type, type})->cycles_per_product();
  };
  return precision && cost(*precision) * kLeastGain <= cost(DType::Float32);
}

}  // namespace

void mark_weights_to_expand(FusedGraph& fused, const Target& target,
                            std::optional<DType> precision) {
  for (auto& step : fused.steps) {
    if (auto* host = std::get_if<HostStep>(&step)) {
      for (FusedGraph& body : host->bodies) mark_weights_to_expand(body, target, precision);
      continue;
    }
    Kernel& kernel = std::get<KernelCall>(step).kernel;
    for (Stage& stage : kernel.stages) {
      const auto contraction = as_contraction(kernel, stage);
      stage.expands_weights =
          contraction && !stage.rounds_lhs &&
          product(extents_of(contraction->rows)).bounds().high >= kRowsToExpandWeights &&
          gains_from_expanding(kernel, *contraction, target, precision);
    }
  }
}

}  // namespace tenon
