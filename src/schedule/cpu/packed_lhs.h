#pragma once

#include "schedule/cpu/micro_kernel.h"

namespace tenon::cpu {

/// A few rows of `lhs[M, K]` in slots of a thread's scratch memory, converted for the micro-kernel
/// and with their padding written out. A `row` binds the nest's axes of M, and `slot()`.
class PackedLhs {
 public:
  PackedLhs(ScheduleBuilder& builder, const MicroKernelChoice& choice);

  const Expr& slot() const { return slot_; }
  int64_t estimated_row_bytes() const { return estimate_size(row_stride_) * byte_size(type_); }
  const Expr& row_stride() const { return row_stride_; }
  /// The layout of the packed rows. The caller sets its buffer, from `allocate`. Interleaved rows
  /// are read from the slot of the first.
  LhsRows rows() const;
  /// Adds the scratch memory for this many rows, and returns its buffer.
  int allocate(int64_t slots);

  void pack(const Substitution& row);

  // These two serve a micro-kernel with a fixed-point lhs.

  /// Rescales a k segment's sum of integer products, and corrects it for the weights' zero point.
  Expr from_fixed_point(const Substitution& row, const Expr& segment, const Expr& sum,
                        const Expr& zero_point) const;
  /// Whether an element of the row is not finite, or is too far above the rest for fixed point.
  Expr has_outlier(const Substitution& row) const;

 private:
  void pack_segment(const Substitution& at, const Expr& start, const Expr& segment);
  void interleave(const Expr& slot);
  void copy(const Expr& start, const MicroKernel::Element& element);
  void copy_in_fixed_point(const Expr& start, const Expr& slot, const Expr& segment,
                           const MicroKernel::Element& element);
  Expr is_outlier(const Expr& largest, const MicroKernel::Element& element);

  ScheduleBuilder& builder_;
  loop::Builder& b_ = builder_.b;
  const MicroKernel& micro_kernel_;
  const LhsRows& source_;
  Expr slot_ = variable("slot", DType::Index);
  DType type_ = micro_kernel_.convert_lhs(source_.fill).type();
  Expr source_segments_ = product(extents_of(source_.segment_axes()));
  Exprs shape_ = micro_kernel_.packed_lhs_shape(extents_of(source_.k_axes));
  Expr row_stride_;
  int buffer_ = -1;
  /// If rows are interleaved, each is first packed in this extra slot.
  Expr spare_slot_;
  // The buffers of a fixed-point lhs. For each slot and segment, they hold the sum of the packed
  // elements and the value that 1 stands for, and for each slot whether it has an outlier.
  int sums_ = -1;
  int units_ = -1;
  int outliers_ = -1;
};

}  // namespace tenon::cpu
