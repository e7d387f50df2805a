#pragma once

#include "expr/arithmetic.h"
#include "graph/graph.h"
#include "kernel/kernel.h"

namespace tenon {

struct KernelCall {
  Kernel kernel;
  /// For each of the kernel's buffers, the value that it holds.
  Values arguments;
  /// Of the nodes that it computes.
  Origins origins;
  /// On sizes. Where it is false, other calls compute the same values.
  Expr condition = boolean(true);
};

struct FusedGraph;

/// A node that the host runs itself: any but a constant, a formula or a primitive.
struct HostStep {
  /// Its position in the graph.
  size_t node;
  std::vector<FusedGraph> bodies;
};

struct FusedGraph {
  /// Has the signature, the types and the constants. What it computes is now in `steps`.
  Graph graph;
  std::vector<std::variant<KernelCall, HostStep>> steps;
};

struct FusedModule {
  struct Member {
    std::string name;
    FusedGraph fused;
  };

  /// The entries, and then the functions.
  std::vector<Member> members;
  size_t entry_count;
};

std::string to_string(const FusedGraph& fused);
std::string to_string(const FusedModule& module);

}  // namespace tenon
