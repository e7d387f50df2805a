#pragma once

#include "graph/builder.h"

namespace tenon::onnx::ml {

/// Decision trees in which every split is of one kind. Trees may share nodes.
struct Forest {
  struct Node {
    bool is_leaf() const { return feature < 0; }

    /// A split goes to `low` if the feature is at most the threshold, and otherwise to `high`.
    int64_t feature = -1;
    double threshold = 0;
    int64_t low = 0;
    int64_t high = 0;
    bool nan_goes_low = false;
    /// A leaf's targets, each with what it adds.
    std::vector<std::pair<int64_t, double>> weights = {};
  };

  /// Each node comes after its children.
  std::vector<Node> nodes;
  Integers roots;
  int64_t targets = 0;
};

/// For each row of `x` and each target, reduces the weights of the leaves that the row reaches. A
/// target that gets no weight has the reducer's identity. The thresholds fit the type of `x`.
Value evaluate_forest(Builder& b, const Forest& forest, Value x, Reducer reducer);

}  // namespace tenon::onnx::ml
