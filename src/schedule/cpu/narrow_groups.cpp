#include "schedule/cpu/narrow_groups.h"

#include "support/ranges.h"

namespace tenon::cpu {

Substitution join_group_axis(Nest& nest, const Contraction& contraction) {
  const Expr& group = contraction.batch[0];
  const Expr& outputs = contraction.column.extent();
  const Expr column = axis("column", group.extent() * outputs);
  Substitution by_column{{group, floor_div(column, outputs)},
                         {contraction.column, floor_mod(column, outputs)}};
  nest.axes = concat(contraction.rows, {column});
  nest.transform([&](const Expr& expr) { return substitute(expr, by_column); });
  return by_column;
}

std::optional<Nest> across_narrow_groups(const ScheduleBuilder& builder, Nest nest,
                                         const Contraction& contraction) {
  if (builder.part || contraction.batch.size() != 1 || nest.reduce_axes.size() < 2 ||
      contraction.lhs.type != DType::Float32 || !contraction.rhs.value().is(Kind::Load) ||
      !builder.is_constant(contraction.rhs.view.source()))
    return std::nullopt;
  const Expr& group = contraction.batch[0];
  const int64_t outputs = contraction.column.extent().as_integer().value_or(kLargestSize);
  const auto is_contiguous = [&](const Write& write) {
    return stride_along(write.position, group) == Expr(outputs);
  };
  const int width = builder.width_for(DType::Float32);
  if (outputs == 0 || outputs >= width || width % outputs != 0 || !group.extent().is_constant() ||
      depends_on(guard_of(contraction.lhs.view), group) ||
      !std::ranges::all_of(nest.writes, is_contiguous))
    return std::nullopt;
  join_group_axis(nest, contraction);
  return nest;
}

}  // namespace tenon::cpu
