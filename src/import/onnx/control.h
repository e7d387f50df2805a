#pragma once

#include "import/onnx/call.h"
#include "import/onnx/scope.h"

namespace tenon::onnx {

/// Thrown when the results of an If's branches differ in rank.
struct RanksDiffer : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Builds an If whose branches `import` fills. Each gets a scope within `outer`.
Items import_branches(Scope& outer, const Expr& condition,
                      const std::function<Items(Scope& branch, bool taken)>& import);

/// Imports an If. In each branch, `finish` turns the branch's outputs into the results.
Items import_if(Call& call,
                const std::function<Items(Scope& branch, const Items& outputs)>& finish);

struct LoopItems {
  Items carried;
  /// The per-iteration outputs, which must be tensors that are not optional.
  Items stacked = {};
};

/// Builds a loop as `ops::build_loop` does, but on items. The body gets a scope within `outer`.
LoopItems loop_over(
    Scope& outer, const Expr& limit, const Items& initial,
    const std::function<LoopItems(Scope& body, const Expr& iteration, const Items& carried)>& body,
    bool is_conditional = false);

}  // namespace tenon::onnx
