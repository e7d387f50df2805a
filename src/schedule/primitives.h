#pragma once

// What the CPU's and the GPU's templates for primitives share.

#include "schedule/builder.h"

namespace tenon {

// The buffers of each primitive's kernel: the inputs of `graph/primitive.h`, and then the result.
namespace scan_buffers {
constexpr int kInput = 0, kResult = 1;
}
namespace scatter_buffers {
constexpr int kBase = 0, kTargets = 1, kUpdates = 2, kResult = 3;
}
namespace sort_buffers {
constexpr int kKeys = 0, kResult = 1;
}
namespace suppress_buffers {
constexpr int kItems = 0, kCandidates = 1, kQuota = 2, kResult = 3;
}
namespace update_buffers {
constexpr int kStore = 0, kTargets = 1, kRows = 2, kResult = 3;
}

/// Applies a primitive's `combine` to these operands.
inline Expr combined(const Primitive& primitive, const Exprs& operands) {
  return substitute(primitive.combine, primitive.operands, operands);
}

/// Emits a scatter's loop over its updates, which applies those whose target row lies in `[begin,
/// end)`. `for_each_column(body)` visits the columns that the caller owns.
void apply_updates(ScheduleBuilderBase& builder, const Expr& begin, const Expr& end,
                   const auto& for_each_column) {
  using namespace scatter_buffers;
  loop::Builder& b = builder.b;
  const Primitive& scatter = *builder.kernel.primitive;
  const Expr& width = scatter.result.shape[1];
  b.loop("update", builder.kernel.shapes[kTargets][0], [&](const Expr& update) {
    const Expr target = b.let("target", cast(DType::Index, b.load(kTargets, update)));
    b.when((begin <= target) & (target < end), [&] {
      for_each_column([&](const Expr& column) {
        const Expr position = target * width + column;
        const Expr fresh = b.load(kUpdates, update * width + column);
        b.store(kResult, position, combined(scatter, {b.load(kResult, position), fresh}));
      });
    });
  });
}

/// Reads a row's number of candidates or its quota for a suppression, clamped to the row's length.
inline Expr read_item_count(ScheduleBuilderBase& builder, int buffer, const Expr& row) {
  const Expr& length = builder.kernel.primitive->result.shape[1];
  return builder.b.let("limit", clamp(cast(DType::Index, builder.b.load(buffer, row)), 0, length));
}

}  // namespace tenon
