#pragma once

// Operators that choose elements by their values. In their order, NaN is above every number and
// equal to itself, and the two zeros are equal.

#include "graph/builder.h"

namespace tenon::ops {

/// An int64 that orders as `x` does. Its complement orders the other way.
Expr sort_key(const Expr& x);

/// For each row of the int64 `keys[rows, n]`, the positions of its `count` lowest, in rising order.
/// The caller keeps `count` within `n`.
Value sorted_positions(Builder& b, Value keys, const Expr& count);

/// Outputs: the `count` extreme elements along `axis`, in order, and their int64 positions. Of
/// equal elements, the earlier comes first.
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

// The sizes of these results depend on data, so no operator's `define` may call them.

/// The int64 positions at which a boolean vector is true.
Value true_positions(Builder& b, Value mask);

/// The coordinates of the elements that are not zero, as `[rank, count]`.
Value nonzero(Builder& b, Value x);

/// The distinct slices of a tensor. All but `slices` are int64 vectors.
struct DistinctSlices {
  Value slices;
  /// Where each first occurs.
  Value firsts;
  /// For each slice of the input, which of the distinct ones it is.
  Value inverse;
  Value counts;
};

/// Along `axis`: in lexicographic order if `sorted`, else in order of first occurrence.
DistinctSlices unique(Builder& b, Value x, int64_t axis, bool sorted);

}  // namespace tenon::ops
