#include <map>

#include "expr/walk.h"
#include "kernel/block_product.h"
#include "kernel/fuse.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// The buffer of a product's small weights, if those are a row-major matrix `[N, K]`, with the
/// fields that a table in the same memory would get.
std::optional<std::pair<int, KernelBuffer>> as_table(const Kernel& kernel) {
  const Stage& stage = kernel.stages[0];
  const auto contraction = as_contraction(kernel, stage);
  if (!contraction || !contraction->rhs.view.is(Kind::Load)) return std::nullopt;
  const Expr& access = contraction->rhs.view;
  const Exprs& k_axes = stage.nests[0].reduce_axes;
  const Exprs axes = concat({contraction->column}, k_axes);
  KernelBuffer table = kernel.buffers[access.source()];
  if (!kernel.is_constant(access.source()) || byte_size(table.dtype) > 2 ||
      access.operand(0) != flatten(axes, extents_of(axes)) ||
      table.size != product(extents_of(axes)))
    return std::nullopt;
  table.shared_row = product(extents_of(k_axes)).bounds().low;
  if (stage.rounds_lhs) {
    const Expr within = as_block_product(kernel, stage).value().within;
    if (within != k_axes.back()) return std::nullopt;
    table.shared_group = within.extent().bounds().low;
  }
  return std::pair(access.source(), table);
}

}  // namespace

void mark_shared_tables(FusedGraph& fused) {
  const Uses uses(fused.graph);
  // Several values may stand for one constant, so its storage identifies it.
  const auto data_of = [&](const KernelCall& call, size_t buffer) {
    const Tensor* tensor = uses.constant(call.arguments[buffer]);
    return tensor != nullptr ? tensor->bytes().data() : nullptr;
  };
  std::vector<KernelCall*> others;
  std::map<const std::byte*, std::pair<KernelBuffer, KernelBuffer*>> tables;
  for (auto& step : fused.steps) {
    auto* call = std::get_if<KernelCall>(&step);
    if (call == nullptr || call->kernel.stages.size() != 1) continue;
    if (const auto table = as_table(call->kernel)) {
      tables.try_emplace(data_of(*call, table->first), table->second,
                         &call->kernel.buffers[table->first]);
    } else if (!as_contraction(call->kernel, call->kernel.stages[0])) {
      others.push_back(call);
    }
  }
  for (KernelCall* call : others) {
    for (const Nest& nest : call->kernel.stages[0].nests) {
      for (const Expr& access : nest.loads()) {
        const auto found = tables.find(data_of(*call, access.source()));
        if (found == tables.end() || !access.operand(0).has_loads()) continue;
        const auto& [table, weights] = found->second;
        KernelBuffer& buffer = call->kernel.buffers[access.source()];
        if (table.size == buffer.size && table.dtype == buffer.dtype) buffer = *weights = table;
      }
    }
  }
}

}  // namespace tenon
