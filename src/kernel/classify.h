#pragma once

#include "kernel/kernel.h"

namespace tenon {

/// A sum of products, seen as a batch of matrix products `lhs[rows, depth] * rhs[depth,
/// column]`.
struct Contraction {
  Expr lhs;
  Expr rhs;
  Exprs batch;
  Exprs rows;
  /// The nest's last axis.
  Expr column;
};

using IsConstant = std::function<bool(int buffer)>;

/// The nest as a contraction, if packing its right factor pays: it is constant, or used by many
/// rows.
std::optional<Contraction> as_contraction(const Nest& nest, const IsConstant& is_constant);

/// The same, for a kernel's stage.
std::optional<Contraction> as_contraction(const Kernel& kernel, const Stage& stage);

/// Whether both factors are integers that an int16 holds, and only widened.
bool multiplies_narrow_integers(const Contraction& contraction);

/// Whether a reduction runs over enough contiguous elements to fill vectors.
bool reduces_along_rows(const Nest& nest);

}  // namespace tenon
