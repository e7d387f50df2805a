#pragma once

// What the CPU's and the GPU's templates for primitives share.

#include "schedule/builder.h"

namespace tenon {

/// Applies a primitive's `combine` to these operands.
inline Expr combined(const Primitive& primitive, const Exprs& operands) {
  return substitute(primitive.combine, primitive.operands, operands);
}

using ForEachColumn = std::function<void(const loop::Builder::CountedBody& body)>;

/// Emits a scatter's loop over all its updates, which applies, in order, those whose target row
/// lies in `[begin, end)`. `for_each_column` visits the columns that the caller owns.
void apply_updates(ScheduleBuilderBase& builder, const Expr& begin, const Expr& end,
                   const ForEachColumn& for_each_column);

/// Reads a row's number of candidates or its quota for a suppression, clamped to the row's length.
Expr read_item_count(ScheduleBuilderBase& builder, int buffer, const Expr& row);

}  // namespace tenon

// The buffers of each primitive's kernel: its inputs, in the order that `graph/primitive.h` gives,
// and then its result.

namespace tenon::scan_buffers {
constexpr int kInput = 0;
constexpr int kResult = 1;
}  // namespace tenon::scan_buffers

namespace tenon::scatter_buffers {
constexpr int kBase = 0;
constexpr int kTargets = 1;
constexpr int kUpdates = 2;
constexpr int kResult = 3;
}  // namespace tenon::scatter_buffers

namespace tenon::sort_buffers {
constexpr int kKeys = 0;
constexpr int kResult = 1;
}  // namespace tenon::sort_buffers

namespace tenon::suppress_buffers {
constexpr int kItems = 0;
constexpr int kCandidates = 1;
constexpr int kQuota = 2;
constexpr int kResult = 3;
}  // namespace tenon::suppress_buffers

namespace tenon::append_buffers {
constexpr int kStore = 0;
constexpr int kTail = 1;
constexpr int kResult = 2;
}  // namespace tenon::append_buffers
