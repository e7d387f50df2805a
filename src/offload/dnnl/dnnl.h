#pragma once

// The back end for oneDNN. A region becomes a plan, which `runtime/dnnl/` follows.

#include "offload/backend.h"
#include "runtime/dnnl/plan.h"

namespace tenon::offload::dnnl {

using runtime::dnnl::Algorithm;

Backend backend();

/// What a node can be as a post-op.
struct PostOp {
  Algorithm algorithm;
  double alpha = 0;
  double beta = 0;
};

std::optional<PostOp> as_post_op(const Node& node);

/// The nodes that lead from a match's capture "head" to its value.
struct Tail {
  const Node* node;
  /// Of a binary one: its other input.
  Value operand = {};
};

std::vector<Tail> tail_of(const Match& match);

/// As int64.
Tensor plan_for(Region& region);

}  // namespace tenon::offload::dnnl
