#pragma once

// The operands of a contraction, as the GPU's templates read them: along one flat K.

#include "schedule/gpu/templates.h"

namespace tenon::gpu {

/// The estimated stride of an operand's load along an axis, or `kLargestSize` if it has none.
int64_t stride_of(const Operand& operand, const Expr& one);

struct FlatOperand {
  /// The axes of M, or that of N.
  Exprs axes;
  /// The other expressions are in terms of those axes, of the batch's, and of this position along
  /// K.
  Expr k;
  /// They may be read below this position. Any elements beyond K are zeros.
  Expr depth;
  /// The number before its scale, and that scale, which is undefined if there is none.
  Expr unscaled;
  Expr scale;
  /// The element as it is stored, if it is that number but for its type. Else undefined.
  Expr stored;
  /// The bits that an element takes in memory.
  int bits;
  /// Whether elements lie closer together along K than along the axes.
  bool runs_along_k;

  Expr value() const { return scale.defined() ? unscaled * scale : unscaled; }
  /// The element in the type that an instruction multiplies, or 0 from `depth` on.
  Expr padded(DType type) const;
};

FlatOperand flatten_operand(const Operand& operand, const Exprs& axes, const Exprs& k_axes);

/// Whether the rhs is constant codes that fit 4 bits, and that `pack_nibbles` can store so.
bool has_nibbles(const ScheduleBuilder& builder, const Contraction& contraction,
                 const Exprs& k_axes);
FlatOperand pack_nibbles(ScheduleBuilder& builder, const Contraction& contraction,
                         const Exprs& k_axes);

/// Has a constant rhs stored with K last, in whole chunks, and rounded to `precision` if that is
/// narrower. It changes `contraction` to read that copy. All kernels of one product share it.
FlatOperand pack_weights(ScheduleBuilder& builder, Contraction& contraction, const Exprs& k_axes,
                         std::optional<DType> precision);

/// The template for a product of a row or two with constant weights, in `gemv.cpp`.
void schedule_gemv(ScheduleBuilder& builder, const Nest& nest, const Exprs& batch,
                   const FlatOperand& lhs, const FlatOperand& rhs);

}  // namespace tenon::gpu
