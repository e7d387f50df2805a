#pragma once

#include "passes/editor.h"

namespace tenon {

/// Attention, as it was found in a graph of formulas:
///
///   result[axes] = gain * sum over key of exp(score - shift) * value
///   score        = a function of `product`, which is the sum over `element` of query * key_element
///
/// All are in terms of the result's axes, `key` and `element`.
struct AttentionMatch {
  Expr key;
  Expr element;
  /// The result's axis along a value.
  Expr value_axis;
  Expr query;
  Expr key_element;
  Expr value;
  /// The load of the product, in `score`.
  Expr product;
  /// Holds for the keys from `first` up to `end`. All others have a score of minus infinity.
  Expr score;
  Expr first;
  Expr end;
  /// The tests that gave that range, and what each is within it.
  Exprs visible;
  Exprs truths;
  /// The loads of the largest score, in `shift` and `gain`, and of the sum of the powers, in
  /// `gain`.
  Expr largest;
  Expr total;
  Expr shift;
  Expr gain;
};

/// What a match may leave out of the softmax.
struct Omissions {
  /// Its rounding to 16 bits, if it meets 16-bit values.
  bool rounding = false;
  /// The 0 that replaces its NaN for a query that sees no key.
  bool nan_guard = false;
};

/// Matches a formula that multiplies the softmax of masked scores by values, however those are cut
/// into nodes.
std::optional<AttentionMatch> match_attention(const Editor& editor, const Formula& formula,
                                              Omissions omissions);

}  // namespace tenon
