#pragma once

#include "expr/arithmetic.h"
#include "graph/graph.h"
#include "kernel/kernel.h"

namespace tenon {

struct KernelCall {
  Kernel kernel;
  /// For each of the kernel's buffers, the value that it holds.
  Values arguments;
  /// The origins of the nodes that the kernel computes.
  Origins origins;
  /// The call runs only if this condition on sizes holds. Otherwise other calls compute its values.
  Expr condition = boolean(true);
};

struct FusedGraph;

/// A node that the host runs itself: any but a constant, a formula or a primitive.
struct HostStep {
  /// The node's position in the graph.
  size_t node;
  std::vector<FusedGraph> bodies;
};

struct FusedGraph {
  /// The graph still gives the signature, the types and the constants, but `steps` do its work.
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
