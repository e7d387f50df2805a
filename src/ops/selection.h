#pragma once

// Sorting and selection. In their order, NaN is above every number and equal to itself, and the two
// zeros are equal.

#include "graph/builder.h"

namespace tenon::ops {

/// Maps `x` to an int32 or an int64 of the same order. Its bitwise complement reverses the order.
Expr sort_key(const Expr& x);

/// A stable partial argsort: for each row of `x[..., n]`, the positions of its `count` lowest
/// elements in order, or its highest if it `descends`. The caller keeps `count` at most `n`.
Value sorted_positions(Builder& b, Value x, const Expr& count, bool descends = false);

/// Outputs: the `count` largest or smallest elements along `axis`, sorted, and their int64
/// positions. Ties go to the earlier element.
struct TopK {
  int64_t axis;
  Expr count;
  bool largest = true;

  static std::string_view name() { return "top_k"; }
  Attributes attributes() const {
    return {{"axis", axis}, {"count", count}, {"largest", int64_t{largest}}};
  }
  Values define(Builder& b, const Values& inputs) const;
};

// The functions below have data-dependent result sizes, so no operator's `define` may call them.

/// The int64 positions at which a boolean vector is true.
Value true_positions(Builder& b, Value mask);

/// The coordinates of the elements that are not zero, as `[rank, count]`.
Value nonzero(Builder& b, Value x);

/// Finds the distinct slices along `axis`. They are in lexicographic order if `sorted`, and
/// otherwise in order of first occurrence. Three int64 vectors follow them: where each first
/// occurs, the number among them of each slice of the input, and how often each occurs.
Values unique(Builder& b, Value x, int64_t axis, bool sorted);

}  // namespace tenon::ops
