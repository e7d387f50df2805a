#pragma once

// Builds If and Loop nodes. Each body has its own builder, whose `capture` reaches the enclosing
// graph's values. These functions bind symbols, so no operator's `define` may call them.

#include "graph/builder.h"

namespace tenon::ops {

using Branch = std::function<Values(Builder& body)>;

/// Both branches must return the same types and ranks. A size that differs between them becomes a
/// new symbol.
Values build_if(Builder& b, const Expr& condition, const Branch& then, const Branch& otherwise);

/// Like `build_if`, but takes two bodies that are already built, each with its results.
Values join_branches(Builder& b, const Expr& condition, Builder&& first,
                     const Values& first_results, Builder&& second, const Values& second_results);

struct LoopValues {
  /// The loop-carried values. Their sizes may change between iterations, but not types or ranks.
  Values carried;
  /// Per-iteration results, each of one shape throughout. The loop stacks them along a new axis 0.
  Values stacked = {};
};

/// Builds one iteration. `build_loop` may call it several times, while finding which sizes change.
using LoopBody =
    std::function<LoopValues(Builder& body, const Expr& iteration, const Values& carried)>;

/// Runs `body` up to `limit` times. If `is_conditional`, the first carried value is a boolean
/// scalar, and the loop stops once it is false.
///
/// A carried value that is only concatenated with more elements grows in place, so that the whole
/// loop takes linear time.
LoopValues build_loop(Builder& b, const Expr& limit, const Values& initial, const LoopBody& body,
                      bool is_conditional = false);

}  // namespace tenon::ops
