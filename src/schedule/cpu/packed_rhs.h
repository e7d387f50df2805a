#pragma once

#include "schedule/cpu/micro_kernel.h"

namespace tenon::cpu {

/// A contraction's `rhs[K, N]` in panels of words, as `[panel][k step][column]`, with its zero
/// points and scales. Panels are numbered through the whole batch.
class PackedRhs {
 public:
  /// A zero point or a scale.
  struct Parameter {
    /// Undefined if the rhs has no such parameter.
    Expr value;
    /// Unless the value is a constant, a buffer `[panel, segment, column]`.
    std::optional<int> packed = {};
  };

  /// K has the order of `lhs`, which may be longer than K. The rhs then has zeros there too.
  PackedRhs(ScheduleBuilder& builder, const Nest& nest, const Contraction& contraction,
            const MicroKernelChoice& choice, const LhsRows& lhs);

  const MicroKernel& micro_kernel() const { return *choice_.micro_kernel; }
  /// The k steps in all of K, which is the number of words in a column.
  Expr k_steps() const { return product(extents_of(k_axes_)); }
  Expr segments() const { return product(extents_of(segment_axes())); }
  int word_bytes() const { return byte_size(word_.type()); }

  /// Whether the words are the elements of a shared table, in order. See `shared_tables.h`.
  bool is_shared_table() const;

  /// Packs the rhs. The rest needs this first.
  void allocate(int panel_width);

  int buffer() const { return buffer_; }
  const Parameter& scale() const { return scale_; }
  const Parameter& zero_point() const { return zero_point_; }
  /// For an lhs with a zero point, the sum of each column's weights in each k segment.
  const Parameter& sums() const { return sums_; }
  /// Where a packed parameter has its element for one column of a panel.
  Expr position(const Expr& panel, const Expr& segment, const Expr& column) const {
    return (panel * segments() + segment) * panel_width_ + column;
  }
  /// The parameter for one column of a panel, in the k segment with this number.
  Expr read(const Parameter& parameter, const Expr& panel, const Expr& segment,
            const Expr& column) const;
  /// The float32 weights that one word of compressed weights stands for.
  Exprs weights(const Expr& panel, const Expr& k_step, const Expr& column) const;

 private:
  Exprs segment_axes() const { return {k_axes_.begin(), k_axes_.end() - 1}; }
  Parameter pack_parameter(const Expr& value);

  ScheduleBuilder& builder_;
  const Contraction& contraction_;
  const MicroKernelChoice& choice_;
  /// The axes of K, of which the last counts k steps, and the nest's own in terms of them.
  Exprs k_axes_;
  Substitution nest_axes_;
  /// The axis along a segment's elements.
  Expr within_segment_;
  /// The word at each point of `k_axes_`.
  Expr word_;
  int panel_width_ = 0;
  int buffer_ = -1;
  Parameter scale_;
  Parameter zero_point_;
  Parameter sums_;
};

/// Packs `element` as `[batch..., panel, k_axes..., width]`. A panel is `width` neighbours along
/// the axis `column`, and the last is padded with zeros. An element is summed over
/// `summed`, if there are any such axes. Returns the buffer.
int pack_panels(ScheduleBuilder& builder, const Exprs& batch, const Exprs& k_axes,
                const Expr& column, int width, const Expr& element, const Exprs& summed = {});

}  // namespace tenon::cpu
