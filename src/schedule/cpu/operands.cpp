#include "schedule/cpu/operands.h"

#include "support/ranges.h"

namespace tenon::cpu {

Operands::Operands(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction)
    : builder_(builder),
      b_(builder.b),
      contraction_(contraction),
      choice_(choose_micro_kernel(builder, nest, contraction)),
      packed_lhs_(choice_.packs_lhs() ? std::make_unique<PackedLhs>(builder, choice_) : nullptr),
      lhs_(packed_lhs_ ? packed_lhs_->rows() : choice_.lhs) {
  // A packed lhs may be longer than K. The rhs has zeros there too.
  const Exprs extents = extents_of(lhs_.k_axes);
  const Expr k = product(extents_of(nest.reduce_axes));
  const Expr exists = product(extents) == k ? boolean(true) : flatten(lhs_.k_axes, extents) < k;
  const Expr& rhs = choice_.rhs.codes;
  const Expr element = guarded(exists, substitute(rhs, lhs_.nest_axes), real(rhs.type(), 0));
  const Expr k_step = axis("k_step", micro_kernel().count_k_steps(lhs_.segment_length()));
  word_ = micro_kernel().rhs_word(
      [&](const Expr& place) { return substitute(element, {{lhs_.k_axes.back(), place}}); },
      k_step);
  lhs_.k_axes.back() = k_step;
  k_steps_ = k_steps_in_block();
}

std::optional<int64_t> Operands::blockable_extent() const {
  if (choice_.sums_by_segment() || !k_steps_.is_constant()) return std::nullopt;
  return lhs_.k_axes[0].extent().as_integer();
}

void Operands::allocate(int panel_width, int64_t rows, const Expr& k_block) {
  const int k_pack = micro_kernel().k_pack;
  panel_width_ = panel_width;
  if (packed_lhs_) lhs_.buffer = packed_lhs_->allocate(rows);
  if (!lhs_.inside.is_true()) padding_ = b_.add_padding(lhs_.fill, lhs_.segment_length() * k_pack);
  rhs_ = pack_panels(builder_, contraction_.batch, lhs_.k_axes, contraction_.column, panel_width,
                     word_);
  scale_ = pack_parameter(choice_.rhs.scale);
  zero_point_ = pack_parameter(choice_.rhs.zero);
  if (k_block.extent() == 1) return;

  const Expr rest = axis("rest", floor_div(lhs_.k_axes[0].extent(), k_block.extent()));
  // With a single segment, the blocks cut the segment itself, so they move its start.
  if (lhs_.k_axes.size() == 1)
    lhs_.position = lhs_.position + k_block * rest.extent() * k_pack * lhs_.stride;
  lhs_.reindex(0, {k_block * rest.extent() + rest}, {rest});
}

Operands::Parameter Operands::pack_parameter(const Expr& value) {
  if (!value.defined() || value.is_constant()) return {value};
  return {value, pack_panels(builder_, contraction_.batch, lhs_.segment_axes(), contraction_.column,
                             panel_width_, substitute(value, lhs_.nest_axes))};
}

Expr Operands::read(const Parameter& parameter, const Expr& position) const {
  return parameter.packed ? b_.load(*parameter.packed, position) : parameter.value;
}

void Operands::multiply(Tile& tile, const std::vector<Substitution>& rows, const Exprs& panels,
                        const Expr& k_block, const Prefetcher& prefetcher) {
  // A layer's K is short enough for a plain sum. A sum over samples or pixels may not be.
  constexpr int64_t kLongestPlainSum = 16 * kSumBlockTerms;
  const Expr k_steps = k_steps_in_block();
  const bool is_blocked = is_float(micro_kernel().total_type) && !choice_.sums_by_segment() &&
                          k_steps.bounds().high > kLongestPlainSum;
  const Exprs segment_axes = lhs_.segment_axes();
  b_.loops(segment_axes, [&](const Exprs& point) {
    const Expr number = flatten(point, extents_of(segment_axes));
    const Expr before = number * lhs_.segment_length();
    const Exprs starts = map(panels, [&](const Expr& panel) {
      return (panel * k_steps_ + k_block * k_steps + before) * panel_width_;
    });
    KSegment segment{lhs_.segment_length(), {}, lhs_.stride, rhs_, starts};
    for (const Substitution& row : rows) {
      const Substitution at = with(row, segment_axes, point);
      segment.rows.push_back(tile.row_at(lhs_.buffer, substitute(lhs_.position, at),
                                         substitute(lhs_.inside, at), padding_));
      if (const auto& type = micro_kernel().lhs_word_type) b_.retype(segment.rows.back(), *type);
    }
    if (choice_.sums_by_segment()) add_dequantization(segment, number, rows, panels);
    if (is_blocked) segment.k_steps_before = before;
    segment.prefetches = prefetcher(segment, before);
    tile.accumulate(segment);
  });
  if (is_blocked) tile.finish_blocked_sum(static_cast<int>(rows.size()), k_steps);
}

/// Gives segment `number` its zero points and scales, and prefetches those of the next panels.
void Operands::add_dequantization(KSegment& segment, const Expr& number,
                                  const std::vector<Substitution>& rows, const Exprs& panels) {
  const int width = panel_width_;
  const Expr segments = product(extents_of(lhs_.segment_axes()));
  const auto start_of = [=](const Expr& panel) { return (panel * segments + number) * width; };
  for (const std::optional<int>& buffer : {scale_.packed, zero_point_.packed}) {
    if (!buffer || segments == 1) continue;
    for (int column = 0; column < width; column += kCacheLine / sizeof(float)) {
      for (const Expr& panel : panels)
        b_.prefetch(*buffer, start_of(panel + panels.size()) + column, 2);
    }
  }
  const auto at_column = [=, this](const Parameter& parameter, const Expr& column) {
    const int64_t panel = column.bounds().low / width;
    return read(parameter, start_of(panels[panel]) + column - panel * width);
  };
  if (zero_point_.value.defined()) segment.zero_point = std::bind_front(at_column, zero_point_);
  segment.dequantize_and_accumulate = [=, this, zero_point = segment.zero_point](
                                          int row, const Expr& column, const Expr& own,
                                          const Expr& total) {
    Expr sum = cast(total.type(), own);
    if (micro_kernel().has_fixed_point_lhs)
      sum = packed_lhs_->from_fixed_point(rows[row], number, sum, zero_point(column));
    return scale_.value.defined() ? mul_add(sum, at_column(scale_, column), total) : sum + total;
  };
}

void Operands::redo_in_floats(const Substitution& row, const Exprs& panels, int buffer,
                              const Expr& start) {
  const LhsRows& source = choice_.lhs;
  const Exprs segment_axes = lhs_.segment_axes();
  const Exprs extents = extents_of(segment_axes);
  const int width = panel_width_;
  const int k_pack = micro_kernel().k_pack;
  const int lanes = builder_.width_for(DType::Float32);
  const auto add_word = [&](const Expr& panel, const Expr& column, const Exprs& point, Expr sum) {
    const Substitution at = with(row, segment_axes, point);
    const Expr segment = panel * product(extents) + flatten(take(point, extents.size()), extents);
    const Expr& k_step = point.back();
    const auto value_or = [&](const Parameter& parameter, int otherwise) {
      return parameter.value.defined() ? read(parameter, segment * width + column)
                                       : real(DType::Float32, otherwise);
    };
    const Expr word = b_.load(rhs_, (segment * lhs_.segment_length() + k_step) * width + column);
    for (int i = 0; i < k_pack; ++i) {
      const Expr position = substitute(source.position, at) + (k_step * k_pack + i) * source.stride;
      const Expr lhs =
          guarded(substitute(source.inside, at), b_.load(source.buffer, position), source.fill);
      const Expr code = cast(DType::Float32, fixed_point_weight(word, i));
      sum = mul_add(lhs, (code - value_or(zero_point_, 0)) * value_or(scale_, 1), sum);
    }
    return sum;
  };
  b_.when(packed_lhs_->has_outlier(row), [&] {
    b_.loops(make_axes("redo", {panels.size(), width / lanes}), [&](const Exprs& at) {
      Expr panel = panels[0];
      for (size_t i = 1; i < panels.size(); ++i) panel = select(equal(at[0], i), panels[i], panel);
      const auto update = [&](const std::function<Expr(const Expr&, const Expr&)>& next) {
        b_.lanes(lanes, lanes, [&](const Expr& lane) {
          const Expr column = at[1] * lanes + lane;
          const Expr slot = start + at[0] * width + column;
          b_.store(buffer, slot, next(column, b_.load(buffer, slot)));
        });
      };
      update([](const Expr&, const Expr&) { return real(DType::Float32, 0); });
      b_.loops(lhs_.k_axes, [&](const Exprs& point) {
        update([&](const Expr& column, const Expr& sum) {
          return add_word(panel, column, point, sum);
        });
      });
    });
  });
}

}  // namespace tenon::cpu
