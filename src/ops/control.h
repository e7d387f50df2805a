#pragma once

// Branches and loops. A body gets a builder of its own, whose `capture` reaches the values around
// it. These functions bind symbols, so no operator's `define` may call them.

#include "graph/builder.h"

namespace tenon::ops {

using Branch = std::function<Values(Builder& body)>;

/// The branches give tensors of the same types and ranks. Sizes in which they differ become new
/// symbols.
Values build_if(Builder& b, const Expr& condition, const Branch& then, const Branch& otherwise);

/// The same for bodies that are built already, and their results.
Values join_branches(Builder& b, const Expr& condition, Builder&& first, const Values& ours,
                     Builder&& second, const Values& theirs);

struct LoopValues {
  /// What goes on to the next turn. Its sizes may change, but not its type or rank.
  Values carried;
  /// What each turn gives, with one shape in all turns. The loop stacks them along a new axis 0.
  Values stacked = {};
};

/// It may be called several times, as the loop finds out which sizes change.
using LoopBody = std::function<LoopValues(Builder& body, const Expr& turn, const Values& carried)>;

/// Runs `body` up to `limit` times. If `is_conditional`, the first carried value is a boolean
/// scalar, and the loop stops once it is false.
///
/// A carried value that is only concatenated with more elements grows in place, so that the whole
/// loop takes linear time.
LoopValues build_loop(Builder& b, const Expr& limit, const Values& initial, const LoopBody& body,
                      bool is_conditional = false);

}  // namespace tenon::ops
