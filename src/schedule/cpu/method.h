#pragma once

#include "schedule/cpu/left_rows.h"
#include "schedule/cpu/tile.h"

namespace tenon::cpu {

/// How a contraction's factors are stored and multiplied. At each step of a tile, a lane holds one
/// word of the right factor, with `elements` neighbours along the depth.
struct Method {
  LeftRows left;
  /// One element of a word. Any but a float's is an integer of `bits`.
  Expr right;
  int elements = 1;
  int bits = 0;
  Arithmetic arithmetic = {};
  /// The vector registers that it needs beyond those of a plain product.
  int temporaries = 0;
  /// If set, the left factor is not read in place. It is staged as these elements, which depend on
  /// their place in the run.
  std::function<Expr(const Expr& element, const Expr& place)> convert = {};
  /// Whether a step reads the left factor's elements as one word.
  bool reads_words = false;

  // Where one of the rest is set, each run has sums of its own, which are then added to the totals.

  /// A run's sums, less `zero` times the sum of its left elements, are multiplied by `scale`.
  /// Either may be undefined.
  Expr zero = {};
  Expr scale = {};
  /// Whether the sums are a byte each, and so a run has at most `kMostStepsOfBytes`.
  bool sums_bytes = false;

  static constexpr int64_t kMostStepsOfBytes = 60;

  DType word() const;
  /// The word of some elements.
  Expr join(const Exprs& parts) const;
  bool settles_runs() const { return zero.defined() || scale.defined() || sums_bytes; }
};

/// The fastest that the target has. All are exact for integers.
Method choose_method(Sketch& sketch, const Nest& nest, const Contraction& contraction);

}  // namespace tenon::cpu
