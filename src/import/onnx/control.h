#pragma once

#include "import/onnx/call.h"
#include "import/onnx/scope.h"

namespace tenon::onnx {

/// Thrown when the results of an If's branches differ in rank.
struct RanksDiffer : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Imports an If. In each branch, `finish` makes the results out of the branch's outputs.
Items import_if(Call& call,
                const std::function<Items(Scope& branch, const Items& outputs)>& finish);

struct LoopItems {
  Items carried;
  /// Plain tensors.
  Items stacked = {};
};

/// `ops::build_loop` on items. The body gets a scope within `outer`.
LoopItems loop_over(
    Scope& outer, const Expr& limit, const Items& initial,
    const std::function<LoopItems(Scope& body, const Expr& turn, const Items& carried)>& body,
    bool is_conditional = false);

}  // namespace tenon::onnx
