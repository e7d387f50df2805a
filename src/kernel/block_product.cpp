#include "kernel/block_product.h"

#include "expr/walk.h"
#include "kernel/fuse.h"
#include "support/ranges.h"

namespace tenon {

std::pair<int, int64_t> code_storage(const KernelBuffer& buffer, int64_t length) {
  // The bits above the fourth must fill whole words of 32 bits.
  for (const int bits : {4, 5, 6}) {
    const auto [low, high] = buffer.range;
    if (high < low + (1 << bits) && length * (bits - 4) % 32 == 0) return {bits, low};
  }
  return {8, is_signed(buffer.dtype) ? INT8_MIN : 0};
}

std::optional<BlockProduct> as_block_product(const Kernel& kernel, const Stage& stage) {
  // A longer group would lose too many of the lhs's small elements to its one scale.
  constexpr int64_t kLongestGroup = 128;
  const auto contraction = as_contraction(kernel, stage);
  if (!contraction || kernel.chain || !contraction->batch.empty()) return std::nullopt;
  const Operand& rhs = contraction->rhs;
  const Exprs& k_axes = stage.nests[0].reduce_axes;
  const auto is_constant = [&](const Expr& access) { return kernel.is_constant(access.source()); };
  const Exprs own = concat(k_axes, {contraction->column});
  if (rhs.type != DType::Float32 || !rhs.scale.defined() || rhs.is_padded() ||
      !is_integer(rhs.view.type()) || byte_size(rhs.view.type()) != 1 ||
      !is_real(contraction->lhs.view.type()) || !to_integers(extents_of(own)) ||
      !Formula{own, rhs.value()}.symbols().empty() ||
      !std::ranges::all_of(loads_in(rhs.value()), is_constant))
    return std::nullopt;
  const auto counts_groups = [&](const Expr& one) {
    return depends_on(rhs.scale, one) || (rhs.zero.defined() && depends_on(rhs.zero, one));
  };
  const Exprs within = filter(k_axes, std::not_fn(counts_groups));
  const int64_t length = within.size() == 1 ? within[0].extent().bounds().low : 0;
  if (k_axes.size() < 2 || length == 0 || length % kGroupStep != 0 || length > kLongestGroup)
    return std::nullopt;
  const auto [bits, lowest] = code_storage(kernel.buffers[rhs.view.source()], length);
  return BlockProduct{filter(k_axes, counts_groups), within[0], bits, lowest};
}

const MatrixInstruction* find_byte_instruction(const Target& target) {
  const MatrixInstruction* best = nullptr;
  for (const MatrixInstruction* row : target.matrix_instructions) {
    if (row->layout == MatrixInstruction::Layout::Dot && row->rhs == DType::Int8 &&
        (best == nullptr || row->cycles_per_product() <= best->cycles_per_product()))
      best = row;
  }
  return best;
}

void mark_block_products(FusedGraph& fused, const Target& target) {
  if (find_byte_instruction(target) == nullptr) return;
  for (auto& step : fused.steps) {
    if (auto* host = std::get_if<HostStep>(&step)) {
      for (FusedGraph& body : host->bodies) mark_block_products(body, target);
      continue;
    }
    Kernel& kernel = std::get<KernelCall>(step).kernel;
    for (Stage& stage : kernel.stages)
      stage.rounds_lhs = as_block_product(kernel, stage).has_value();
  }
}

}  // namespace tenon
