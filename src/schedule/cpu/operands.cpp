#include "schedule/cpu/operands.h"

#include "support/ranges.h"

namespace tenon::cpu {

Operands::Operands(ScheduleBuilder& builder, const Stage& stage, const Contraction& contraction)
    : builder_(builder),
      b_(builder.b),
      choice_(choose_micro_kernel(builder, stage, contraction)),
      packed_lhs_(choice_.packs_lhs() ? std::make_unique<PackedLhs>(builder, choice_) : nullptr),
      lhs_(packed_lhs_ ? packed_lhs_->rows() : choice_.lhs),
      rhs_(builder, stage.nests[0], contraction, expands_rhs() ? *choice_.stored : choice_,
           expands_rhs() ? choice_.stored->lhs : lhs_) {
  lhs_.k_axes.back() = axis("k_step", micro_kernel().count_k_steps(lhs_.segment_length()));
  k_steps_ = k_steps_in_block();
  skips_padding_ = skippable_share(builder.kernel, stage.nests[0], contraction) > 0;
}

int Operands::word_bytes() const {
  if (!expands_rhs()) return rhs_.word_bytes();
  return micro_kernel().k_pack * byte_size(choice_.rhs.codes.type());
}

std::optional<int64_t> Operands::blockable_extent() const {
  if (choice_.sums_by_segment() || !k_steps_.is_constant()) return std::nullopt;
  const int64_t extent = lhs_.k_axes[0].extent().bounds().low;
  return lhs_.k_axes.size() == 1 ? extent / words_expanded_together() : extent;
}

void Operands::allocate(int panel_width, int panels, int64_t rows, const Expr& k_block) {
  const int k_pack = micro_kernel().k_pack;
  panel_width_ = panel_width;
  if (packed_lhs_) lhs_.buffer = packed_lhs_->allocate(rows);
  if (!lhs_.inside.is_true()) padding_ = b_.add_padding(lhs_.fill, lhs_.segment_length() * k_pack);
  rhs_.allocate(panel_width);
  if (k_block.extent() != 1) {
    const Expr rest = axis("rest", floor_div(lhs_.k_axes[0].extent(), k_block.extent()));
    // With a single segment, the blocks cut the segment itself, so they move its start.
    if (lhs_.k_axes.size() == 1)
      lhs_.position = lhs_.position + k_block * rest.extent() * k_pack * lhs_.stride;
    lhs_.reindex(0, {k_block * rest.extent() + rest}, {rest});
  }
  if (!expands_rhs()) return;
  const DType type = expanded_word(Exprs(k_pack, real(DType::Float32, 0)), 0).type();
  expanded_ = b_.add_buffer("expanded", type, k_steps_in_block() * panels * panel_width,
                            loop::Buffer::Space::Scratch);
}

Expr Operands::stored_position(const Expr& panel, const Expr& k_step) const {
  const Expr own = floor_div(k_step * micro_kernel().k_pack, rhs_.micro_kernel().k_pack);
  return (panel * rhs_.k_steps() + own) * panel_width_;
}

int Operands::stored_words_in_k_step() const {
  return static_cast<int>(
      ceil_div(int64_t{panel_width_} * micro_kernel().k_pack, rhs_.micro_kernel().k_pack));
}

int Operands::words_expanded_together() const {
  return std::max(rhs_.micro_kernel().k_pack / micro_kernel().k_pack, 1);
}

Expr Operands::expanded_word(const Exprs& weights, int number) const {
  const Expr& conversion = choice_.rhs.codes;
  return micro_kernel().rhs_word(
      [&](const Expr& k) {
        return substitute(conversion, variables_in({conversion}), {weights[k.bounds().low]});
      },
      number);
}

void Operands::expand_rhs(const Exprs& panels, const Expr& k_block) {
  if (!expands_rhs()) return;
  const int lanes = builder_.width_for(DType::Float32);
  const int together = words_expanded_together();
  const int stored_pack = rhs_.micro_kernel().k_pack;
  const int stored_words = together * micro_kernel().k_pack / stored_pack;
  const Expr k_steps = k_steps_in_block();
  const Expr units = floor_div(k_steps, together);
  const auto expand = [&](size_t panel, const Expr& unit, const Expr& column) {
    Exprs weights;
    for (int i = 0; i < stored_words; ++i) {
      const Expr k_step = (k_block * units + unit) * stored_words + i;
      // The micro-kernel may pad K further than the stored weights do.
      const Expr exists = k_steps_ * micro_kernel().k_pack == rhs_.k_steps() * stored_pack
                              ? boolean(true)
                              : k_step < rhs_.k_steps();
      for (const Expr& weight : rhs_.weights(panels[panel], k_step, column))
        weights.push_back(b_.let("weight", guarded(exists, weight, real(DType::Float32, 0))));
    }
    for (int i = 0; i < together; ++i) {
      b_.store(expanded_, (k_steps * panel + unit * together + i) * panel_width_ + column,
               expanded_word(weights, i));
    }
  };
  b_.loop("k", units, [&](const Expr& unit) {
    b_.lanes(lanes, lanes, [&](const Expr& lane) {
      for (size_t panel = 0; panel < panels.size(); ++panel) {
        for (int start = 0; start < panel_width_; start += lanes) expand(panel, unit, start + lane);
      }
    });
  });
}

std::pair<int, Exprs> Operands::rhs_block(const Exprs& panels, const Expr& k_block) const {
  const Expr k_steps = k_steps_in_block();
  const auto start = [&](int64_t i) {
    return expands_rhs() ? k_steps * i * panel_width_
                         : stored_position(panels[i], k_block * k_steps);
  };
  return {expands_rhs() ? expanded_ : rhs_.buffer(), map(iota(0, std::ssize(panels)), start)};
}

void Operands::multiply(Tile& tile, const std::vector<Substitution>& rows, const Exprs& panels,
                        const Expr& k_block, const Prefetcher& prefetcher) {
  // A layer's K is short enough for a plain sum. A sum over samples or pixels may not be.
  constexpr int64_t kLongestPlainSum = 16 * kSumBlockTerms;
  const Expr k_steps = k_steps_in_block();
  const bool is_blocked = is_float(micro_kernel().total_type) && !choice_.sums_by_segment() &&
                          k_steps.bounds().high > kLongestPlainSum;
  const Exprs segment_axes = lhs_.segment_axes();
  const LhsRows& source = choice_.lhs;
  const Expr is_in_place = choice_.reads_lhs_in_place();
  const auto [rhs, block_starts] = rhs_block(panels, k_block);
  b_.loops(segment_axes, [&](const Exprs& point) {
    const Expr number = flatten(point, extents_of(segment_axes));
    const Expr before = number * lhs_.segment_length();
    const Exprs starts =
        map(block_starts, [&](const Expr& start) { return start + before * panel_width_; });
    KSegment segment{lhs_.segment_length(), {}, lhs_.stride, rhs, starts};
    Expr is_needed = boolean(!skips_padding_ || is_blocked);
    for (const Substitution& row : rows) {
      const Substitution at = with(row, segment_axes, point);
      is_needed = is_needed | substitute(lhs_.inside, at);
      int view = tile.row_at(lhs_.buffer, substitute(lhs_.position, at),
                             substitute(lhs_.inside, at), padding_);
      if (!is_in_place.is_constant())
        view = tile.row_at(source.buffer, substitute(source.position, at), is_in_place, view);
      segment.rows.push_back(view);
      if (const auto& type = micro_kernel().lhs_word_type) b_.retype(segment.rows.back(), *type);
    }
    if (choice_.sums_by_segment()) add_dequantization(segment, point, rows, panels);
    if (is_blocked) segment.k_steps_before = before;
    segment.prefetches = prefetcher(before);
    b_.when(is_needed, [&] { tile.accumulate(segment); });
  });
  if (is_blocked) tile.finish_blocked_sum(static_cast<int>(rows.size()), k_steps);
}

/// Gives the segment at `point` its zero points and scales, and prefetches those of the next
/// panels.
void Operands::add_dequantization(KSegment& segment, const Exprs& point,
                                  const std::vector<Substitution>& rows, const Exprs& panels) {
  using Parameter = PackedRhs::Parameter;
  const int width = panel_width_;
  const Expr number = flatten(point, extents_of(lhs_.segment_axes()));
  // Expanded weights have had theirs applied.
  const Parameter scale = expands_rhs() ? Parameter() : rhs_.scale();
  const Parameter zero_point = expands_rhs() ? Parameter() : rhs_.zero_point();
  for (const Parameter& parameter : {scale, zero_point, rhs_.sums()}) {
    if (!parameter.packed || rhs_.segments() == 1) continue;
    for (int column = 0; column < width; column += kCacheLine / sizeof(float)) {
      for (const Expr& panel : panels)
        b_.prefetch(*parameter.packed, rhs_.position(panel + panels.size(), number, column), 2);
    }
  }
  const auto at_column = [=, this](const Parameter& parameter, const Expr& column) {
    const int64_t panel = column.bounds().low / width;
    return rhs_.read(parameter, panels[panel], number, column - panel * width);
  };
  if (zero_point.value.defined()) segment.zero_point = std::bind_front(at_column, zero_point);
  segment.dequantize_and_accumulate = [=, this, zero = segment.zero_point](
                                          int row, const Expr& column, const Expr& own,
                                          const Expr& total) {
    Expr sum = cast(total.type(), own);
    if (choice_.lhs_scale.defined()) {
      const auto of_row = [&](const Expr& parameter) {
        return substitute(substitute(parameter, choice_.lhs.nest_axes),
                          with(rows[row], choice_.lhs.segment_axes(), point));
      };
      sum = mul_add(-of_row(choice_.lhs_zero), at_column(rhs_.sums(), column), sum);
      if (scale.value.defined()) sum = sum * at_column(scale, column);
      return mul_add(sum, of_row(choice_.lhs_scale), total);
    }
    if (micro_kernel().has_fixed_point_lhs)
      sum = packed_lhs_->from_fixed_point(rows[row], number, sum, zero(column));
    return scale.value.defined() ? mul_add(sum, at_column(scale, column), total) : sum + total;
  };
}

void Operands::redo_in_floats(const Substitution& row, const Exprs& panels, int buffer,
                              const Expr& start) {
  const LhsRows& source = choice_.lhs;
  const Exprs segment_axes = lhs_.segment_axes();
  const int width = panel_width_;
  const int lanes = builder_.width_for(DType::Float32);
  const auto add_word = [&](const Expr& panel, const Expr& column, const Exprs& point, Expr sum) {
    const Substitution at = with(row, segment_axes, point);
    const Exprs weights = rhs_.weights(panel, flatten(point, extents_of(lhs_.k_axes)), column);
    for (int i = 0; i < std::ssize(weights); ++i) {
      const Expr k = point.back() * weights.size() + i;
      const Expr lhs = guarded(
          substitute(source.inside, at),
          b_.load(source.buffer, substitute(source.position, at) + k * source.stride), source.fill);
      sum = mul_add(widen_16_bit_float(lhs), weights[i], sum);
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
