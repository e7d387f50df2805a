#pragma once

// Operators that write where a tensor of indices says. Inputs: data, indices, updates. A negative
// index counts from the end, and one out of range stops the run. Updates apply in row-major order.

#include "graph/builder.h"

namespace tenon::ops {

/// How an element meets its updates. The mean includes the element; that of integers rounds down.
enum class ScatterReduction : uint8_t { None, Add, Mul, Max, Min, Mean };

/// In the order of `ScatterReduction`.
const std::vector<std::string_view>& scatter_reduction_names();

/// Each index replaces its update's own position along `axis`.
struct ScatterElements {
  int64_t axis;
  ScatterReduction reduction = ScatterReduction::None;

  static std::string_view name() { return "scatter_elements"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

/// The indices' last axis holds coordinates for the data's first axes.
struct ScatterNd {
  ScatterReduction reduction = ScatterReduction::None;

  static std::string_view name() { return "scatter_nd"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

/// `base[rows, width]`, with each row of `updates[count, width]` applied to the row that the int64
/// `targets[count]` gives. A target outside `[0, rows)` is skipped.
Value scatter_rows(Builder& b, Value base, Value targets, Value updates,
                   ScatterReduction reduction = ScatterReduction::None);

}  // namespace tenon::ops
