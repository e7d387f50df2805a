#include "kernel/axes.h"
#include "schedule/cpu/lhs_rows.h"
#include "schedule/cpu/shared_tables.h"
#include "schedule/cpu/templates.h"
#include "schedule/cpu/winograd.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

/// Returns the nest after `join_group_axis`, if `contraction` is a float convolution whose groups
/// have too few outputs to fill a vector. The columns template then spans several groups.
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

/// Returns the nest with its outputs as the lines, if `contraction` is a channels-first convolution
/// with too few outputs to repay copying its windows.
std::optional<Nest> across_pixels(const ScheduleBuilder& builder, Nest nest,
                                  const Contraction& contraction) {
  constexpr int64_t kMostOutputs = 4;
  if (builder.part || contraction.rows.size() != 1 || !contraction.lhs.is_plain() ||
      !contraction.rhs.is_plain() || !builder.is_constant(contraction.lhs.load().source()) ||
      contraction.rows[0].extent().bounds().high > kMostOutputs ||
      stride_along(contraction.rhs.load().operand(0), contraction.column) != Expr(1))
    return std::nullopt;
  nest.axes = concat(contraction.batch, {contraction.rows[0], contraction.column});
  return nest;
}

}  // namespace

std::string apply_template(ScheduleBuilder& builder) {
  const Kernel& kernel = builder.kernel;
  if (kernel.primitive) {
    if (!builder.only_decides) schedule_primitive(builder);
    return std::string(to_string(kernel.primitive->algorithm));
  }
  if (kernel.chain) {
    schedule_chain(builder, *kernel.chain);
    return "chain";
  }
  if (const auto plan =
          builder.numerics.winograd
              ? plan_winograd(kernel, builder.target, builder.numerics.precision, builder.decider)
              : std::nullopt) {
    builder.decide_interleave(plan->nest);
    if (!builder.only_decides) schedule_winograd(builder, *plan);
    return "winograd";
  }
  return schedule_stage(builder, with_shared_tables(builder, kernel.stages[0]));
}

std::string schedule_stage(ScheduleBuilder& builder, const Stage& stage) {
  builder.interleave.reset();
  if (stage.row.defined()) {
    schedule_rows(builder, stage);
    return "rows";
  }
  const Nest& nest = stage.nests[0];
  const auto contraction = as_contraction(builder.kernel, stage);
  if (stage.rounds_lhs) {
    schedule_blocks(builder, stage, contraction.value());
    return "blocks";
  }
  const auto copies_data = [&] {
    return !builder.is_constant(contraction->rhs.load().source()) ||
           !can_read_in_place(nest, contraction->lhs.view);
  };
  for (const auto as_window : {across_narrow_groups, across_pixels}) {
    const auto window = contraction ? as_window(builder, nest, *contraction) : std::nullopt;
    if (!window) continue;
    schedule_columns(builder, *window);
    return "window";
  }
  // C source is for microcontrollers, which have no memory to spare for a packed copy of a tensor.
  if (contraction && !(builder.target.emits_c() && copies_data())) {
    schedule_contraction(builder, stage, *contraction);
    return "contraction";
  }
  if (!try_transposing(builder, nest) && !try_sweeping(builder, nest))
    schedule_columns(builder, nest);
  return nest.is_reduction() ? "window" : "map";
}

}  // namespace tenon::cpu
