#pragma once

#include "kernel/kernel.h"

namespace tenon {

/// A contraction with a role for each of its nest's axes, which makes it a batch of matrix products
/// `lhs[M, K] * rhs[K, N]`. K is the nest's reduction axes.
struct Contraction : ContractionTerm {
  /// The axes that `rhs` depends on, apart from N.
  Exprs batch;
  /// M: the axes that `rhs` does not depend on.
  Exprs rows;
  /// N: the nest's last axis, on which `lhs` does not depend.
  Expr column;

  /// Whether bytes with run-time scales meet int8 weights, so that each group's sum is an integer.
  bool has_scaled_codes() const;
};

using IsConstant = std::function<bool(int buffer)>;

/// Assigns roles to the axes of a nest whose term is a contraction. Gives nothing unless the
/// contraction template suits it: exactly one operand, which becomes `rhs`, depends on the last
/// axis, and packing that operand pays, because it is constant or many rows use it.
std::optional<Contraction> as_contraction(const Nest& nest, const IsConstant& is_constant);

/// Assigns roles to the axes of a stage's one nest, if the stage may pack its `rhs`.
std::optional<Contraction> as_contraction(const Kernel& kernel, const Stage& stage);

/// Whether a lower precision may round the operands of a contraction with these reduction axes. A
/// short sum gains little, and is often a transform of coordinates, which need all their bits.
bool is_long_enough_to_round(const Exprs& k_axes);

/// Whether some load of a reduction's term has a stride of 1 along the axis `one`.
bool reads_contiguously(const Nest& nest, const Expr& one);

/// Whether a reduction runs over enough contiguous elements to fill vectors.
bool reduces_along_rows(const Nest& nest);

}  // namespace tenon
