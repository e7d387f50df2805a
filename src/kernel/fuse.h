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
  std::vector<std::string> origins;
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

/// Groups a graph's formulas into kernels, or with `merge` false makes a kernel of each.
///
/// A formula that reads its producer's elements in their own order becomes more writes of the
/// producer's nest. One that reads only within the rows of a row reduction becomes a further nest.
/// A concatenation is cut into pieces, which its inputs' producers write.
FusedGraph fuse(Graph graph, bool merge);

/// The kernel of one formula, which writes `result`.
KernelCall single_kernel(const Graph& graph, const Formula& formula, Value result);

std::string to_string(const FusedGraph& fused);
std::string to_string(const FusedModule& module);

}  // namespace tenon
