#include "schedule/cpu/packed_rhs.h"

#include "expr/narrow.h"
#include "schedule/cpu/shared_tables.h"
#include "support/ranges.h"

namespace tenon::cpu {

PackedRhs::PackedRhs(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction,
                     const MicroKernelChoice& choice, const LhsRows& lhs)
    : builder_(builder),
      contraction_(contraction),
      choice_(choice),
      k_axes_(lhs.k_axes),
      nest_axes_(lhs.nest_axes),
      within_segment_(lhs.k_axes.back()) {
  const Exprs extents = extents_of(k_axes_);
  const Expr k = product(extents_of(nest.reduce_axes));
  const Expr exists = product(extents) == k ? boolean(true) : flatten(k_axes_, extents) < k;
  const Expr& codes = choice.rhs.codes;
  const Expr element = guarded(exists, substitute(codes, nest_axes_), real(codes.type(), 0));
  k_axes_.back() = axis("k_step", micro_kernel().count_k_steps(lhs.segment_length()));
  word_ = micro_kernel().rhs_word(
      [&](const Expr& place) { return substitute(element, {{lhs.k_axes.back(), place}}); },
      k_axes_.back());
}

bool PackedRhs::is_shared_table() const {
  if (!word_.is(Kind::Load) || !builder_.is_constant(word_.source())) return false;
  const int64_t length = builder_.kernel.buffers[word_.source()].shared_row;
  return k_steps() == length && length > 0 &&
         word_.operand(0) == contraction_.column * length + flatten(k_axes_, extents_of(k_axes_));
}

void PackedRhs::allocate(int panel_width) {
  panel_width_ = panel_width;
  buffer_ = is_shared_table() && panel_width == kTablePanelWidth
                ? pack_table(builder_, word_.source())
                : pack_panels(builder_, contraction_.batch, k_axes_, contraction_.column,
                              panel_width, word_);
  scale_ = pack_parameter(choice_.rhs.scale);
  zero_point_ = pack_parameter(choice_.rhs.zero);
  if (!choice_.lhs_zero.defined()) return;
  const Expr weight = cast(DType::Float32, substitute(choice_.rhs.codes, nest_axes_));
  sums_ = {weight, pack_panels(builder_, contraction_.batch, segment_axes(), contraction_.column,
                               panel_width, weight, {within_segment_})};
}

PackedRhs::Parameter PackedRhs::pack_parameter(const Expr& value) {
  if (!value.defined() || value.is_constant()) return {value};
  const bool is_widened = value.is(Kind::Cast) && is_16_bit_float(value.operand(0).type());
  return {value,
          pack_panels(builder_, contraction_.batch, segment_axes(), contraction_.column,
                      panel_width_, substitute(is_widened ? value.operand(0) : value, nest_axes_))};
}

Expr PackedRhs::read(const Parameter& parameter, const Expr& panel, const Expr& segment,
                     const Expr& column) const {
  if (!parameter.packed) return parameter.value;
  return widen_16_bit_float(builder_.b.load(*parameter.packed, position(panel, segment, column)));
}

Exprs PackedRhs::weights(const Expr& panel, const Expr& k_step, const Expr& column) const {
  const Expr word = builder_.b.load(buffer_, (panel * k_steps() + k_step) * panel_width_ + column);
  const Expr segment = segments() == 1 ? 0 : floor_div(k_step, k_axes_.back().extent());
  return map(iota(0, micro_kernel().k_pack), [&](int64_t k) {
    return QuantizedView{micro_kernel().rhs_element(word, static_cast<int>(k)),
                         read(zero_point_, panel, segment, column),
                         read(scale_, panel, segment, column)}
        .decoded(DType::Float32);
  });
}

int pack_panels(ScheduleBuilder& builder, const Exprs& batch, const Exprs& k_axes,
                const Expr& column, int width, const Expr& element, const Exprs& summed) {
  const Expr panel = axis("panel", ceil_div(column.extent(), width));
  const Expr within = axis("within", width);
  const Expr own = panel * width + within;
  return builder.pack({concat(concat(batch, {panel}), concat(k_axes, {within})),
                       guarded(own < column.extent(), substitute(element, {{column, own}}),
                               real(element.type(), 0)),
                       summed});
}

}  // namespace tenon::cpu
