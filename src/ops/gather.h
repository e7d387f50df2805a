#pragma once

// Gather operators. Inputs: data, indices. A negative index counts from the end, and an index that
// is out of range stops the run.

#include "graph/builder.h"

namespace tenon::ops {

/// Replaces `axis` of the data with the axes of the indices.
struct Gather {
  int64_t axis;

  static std::string_view name() { return "gather"; }
  Attributes attributes() const { return {{"axis", axis}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// The result has the indices' shape. Each index replaces its own coordinate along `axis`.
struct GatherElements {
  int64_t axis;

  static std::string_view name() { return "gather_elements"; }
  Attributes attributes() const { return {{"axis", axis}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// The indices' last axis holds coordinates for the data's axes after the first `batch_rank`.
struct GatherNd {
  int64_t batch_rank;

  static std::string_view name() { return "gather_nd"; }
  Attributes attributes() const { return {{"batch_rank", batch_rank}}; }
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
