#include "schedule/primitives.h"

namespace tenon {

void apply_updates(ScheduleBuilderBase& builder, const Expr& begin, const Expr& end,
                   const ForEachColumn& for_each_column) {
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

Expr read_item_count(ScheduleBuilderBase& builder, int buffer, const Expr& row) {
  const Expr& length = builder.kernel.primitive->result.shape[1];
  return builder.b.let("limit", clamp(cast(DType::Index, builder.b.load(buffer, row)), 0, length));
}

}  // namespace tenon
