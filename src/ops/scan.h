#pragma once

#include "graph/builder.h"

namespace tenon::ops {

enum class ScanFunction : uint8_t { Sum, Product, LogSumExp };

/// A prefix scan: each result combines the elements up to its own position along `axis`.
struct Cumulative {
  ScanFunction function;
  int64_t axis;
  /// Leaves out the element at its own position.
  bool exclusive = false;
  /// Starts from the end of the axis.
  bool reverse = false;

  std::string_view name() const;
  Attributes attributes() const {
    return {{"axis", axis}, {"exclusive", int64_t{exclusive}}, {"reverse", int64_t{reverse}}};
  }
  Value define(Builder& b, const Values& inputs) const;
};

/// The inclusive prefix sum along `axis`, which counts from the front.
Value cumulative_sum(Builder& b, Value x, int64_t axis);

/// For each element of a boolean vector, how many are true up to and including it, as an int64.
Value running_count(Builder& b, Value mask);

}  // namespace tenon::ops
