#pragma once

#include "graph/value.h"

namespace tenon {

/// One of the few algorithms that no formula gives, since each step depends on the last, or writes
/// in place. Each has its own template. The interpreter has a routine for all but the last two,
/// which only graphs for generated code hold.
struct Primitive {
  enum class Algorithm : uint8_t {
    /// Input: `x`, read as `[rows, n, width]`, which are the `sizes`. Element `i` along `n` of the
    /// result combines the elements 0 to `i`. Operands: the result so far, and the next element.
    /// Elements are cast to the operands' type, and from that to the result's.
    Scan,
    /// Inputs: `base[rows, width]`, int64 `targets[count]` and `updates[count, width]`. The result
    /// is the base, with each update, in order, combined into its target row. A target out of range
    /// is skipped. Operands: the old element, and the update's.
    Scatter,
    /// Input: `x[..., n]`. Each row of the result, int64 `[..., k]`, lists the first `k` positions
    /// in rising order of their keys; equal keys keep their order. Operand: an element, whose key,
    /// an int32 or an int64, is `combine`.
    Sort,
    /// Inputs: `items[sets, width, n]`, and in int64 `order[sets, rows, m]`, `candidates[sets,
    /// rows]` and a scalar `quota`. A row of `order` lists items of its set. Goes through a row's
    /// first `candidates` and keeps, up to the quota, each that no item kept before suppresses. The
    /// result, bool `[sets, rows, m]`, says which are kept. Operands: the kept item's `width`
    /// elements, then the candidate's; `combine` says whether it is suppressed.
    Suppress,
    /// Inputs: a store, int64 `targets` and `rows`, whose shape starts with the targets'. The
    /// result is the store's own memory, with each row written from the flat position that is its
    /// target, in order. A row that does not fit is skipped. The store is an input of the entry, or
    /// another update of one. Its one size is 1 if no two rows can have the same target.
    Update,
    /// Attention with an online softmax; see `attention.h`.
    Attend,
  };

  Algorithm algorithm;
  TensorType result;
  /// The variables that `combine` is written in.
  Exprs operands = {};
  /// The step of the algorithm, in terms of the operands and of symbols. Only that of `Attend` may
  /// load anything.
  Expr combine = {};
  /// What the shapes of the inputs do not tell.
  Exprs sizes = {};

  Exprs symbols() const;
  bool is_in_place() const { return algorithm == Algorithm::Update; }
};

std::string_view to_string(Primitive::Algorithm algorithm);

}  // namespace tenon
