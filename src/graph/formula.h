#pragma once

#include "expr/contraction.h"
#include "expr/reducer.h"
#include "graph/value.h"

namespace tenon {

/// A tensor expression, as Halide's Func or MLIR's linalg.generic: `result[axes] = body`, reduced
/// over `reduce_axes` if there are any. The axes' extents are the result's shape.
struct Formula {
  Exprs axes;
  Expr body;
  Exprs reduce_axes = {};
  Reducer reducer = Reducer::Sum;

  bool is_reduction() const { return !reduce_axes.empty(); }
  /// The operands, if the formula is a contraction.
  std::optional<ContractionTerm> contraction() const { return contraction_term(body); }
  /// Replaces the body, and makes it a contraction's term exactly if it qualifies as one. A rewrite
  /// that only changes a body's indices need not call it.
  void set_body(const Expr& expr);
  /// Whether `index` moves with both a result axis and a reduction axis, as a convolution's window
  /// does over its input.
  bool is_sliding(const Expr& index) const;
  TensorType type() const;
  /// The tensors that the body loads, each once.
  Values sources() const;
  /// The symbols that the formula depends on: all its variables but its own axes.
  Exprs symbols() const;
};

/// A fresh axis for each extent.
Exprs make_axes(const std::string& prefix, const Shape& extents);
Shape extents_of(const Exprs& axes);
/// The axes, with a 0 in place of each whose extent is 1.
Exprs positions_of(const Exprs& axes);
/// The axes whose extent is not 1.
Exprs moving_axes(const Exprs& axes);

}  // namespace tenon
