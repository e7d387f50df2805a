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
};

using IsConstant = std::function<bool(int buffer)>;

/// The nest as a contraction, if packing its right factor pays: it is constant, or used by many
/// rows.
std::optional<Contraction> as_contraction(const Nest& nest, const IsConstant& is_constant);

/// The same, for a kernel's stage.
std::optional<Contraction> as_contraction(const Kernel& kernel, const Stage& stage);

/// Whether a reduction runs over enough contiguous elements to fill vectors.
bool reduces_along_rows(const Nest& nest);

}  // namespace tenon
