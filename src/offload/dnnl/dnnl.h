#pragma once

// The back end for oneDNN. A region becomes a plan, which `runtime/dnnl/` follows.

#include "offload/backend.h"
#include "runtime/dnnl/plan.h"

namespace tenon::offload::dnnl {

using runtime::dnnl::Algorithm;

Backend backend();

/// An elementwise node as a oneDNN post-op, which is fused into the primitive before it.
struct PostOp {
  Algorithm algorithm;
  double alpha = 0;
  double beta = 0;
};

std::optional<PostOp> as_post_op(const Node& node);

/// One of the post-op nodes that lead from a match's capture "head" to its value.
struct Tail {
  const Node* node;
  /// The other input of a binary post-op.
  Value operand = {};
};

std::vector<Tail> tail_of(const Match& match);

/// Encodes a region's plan as a table of int64.
Tensor plan_for(Region& region);

}  // namespace tenon::offload::dnnl
