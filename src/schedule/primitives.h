#pragma once

// What the CPU's and the GPU's templates for primitives share.

#include "schedule/builder.h"
#include "support/ranges.h"

namespace tenon {

// The buffers of each primitive's kernel: the inputs of `graph/primitive.h`, and then the result.
namespace scan_buffers {
constexpr int kInput = 0, kResult = 1;
}
namespace scatter_buffers {
constexpr int kBase = 0, kTargets = 1, kUpdates = 2, kResult = 3;
}
namespace sort_buffers {
constexpr int kInput = 0, kResult = 1;
}
namespace suppress_buffers {
constexpr int kItems = 0, kOrder = 1, kCandidates = 2, kQuota = 3, kResult = 4;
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

/// A scan's next element, in the type that it runs in.
inline Expr scanned_element(ScheduleBuilderBase& builder, const Expr& position) {
  return cast(builder.kernel.primitive->operands[0].type(),
              builder.b.load(scan_buffers::kInput, position));
}

/// The key of the element at `position` in a sort's input.
inline Expr sort_key_at(ScheduleBuilderBase& builder, const Expr& position) {
  return combined(*builder.kernel.primitive, {builder.b.load(sort_buffers::kInput, position)});
}

/// Reads a row's number of candidates or the quota for a suppression, clamped to the row's length.
inline Expr read_item_count(ScheduleBuilderBase& builder, int buffer, const Expr& position) {
  const Expr& length = builder.kernel.primitive->result.shape.back();
  return builder.b.let("limit",
                       clamp(cast(DType::Index, builder.b.load(buffer, position)), 0, length));
}

/// The fields of the item of `set` that a suppression's order lists at the flat `position`.
inline Exprs read_item(ScheduleBuilderBase& builder, const Expr& set, const Expr& position) {
  using namespace suppress_buffers;
  loop::Builder& b = builder.b;
  const Shape& shape = builder.kernel.shapes[kItems];
  const Expr item =
      b.let("item", clamp(cast(DType::Index, b.load(kOrder, position)), 0, shape[2] - 1));
  return map(iota(0, shape[1].bounds().low), [&](int64_t field) {
    return b.let("field", b.load(kItems, flatten({set, field, item}, shape)));
  });
}

}  // namespace tenon
