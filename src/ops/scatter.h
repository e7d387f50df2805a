#pragma once

// Scatter operators. Inputs: data, indices, updates. A negative index counts from the end, and an
// index that is out of range stops the run. Updates apply in row-major order.

#include "graph/builder.h"

namespace tenon::ops {

/// How an element combines with its updates. `Mean` includes the element, and rounds integers down.
enum class ScatterReduction : uint8_t { None, Add, Mul, Max, Min, Mean };

/// The reductions' names, in the order of `ScatterReduction`.
const std::vector<std::string_view>& scatter_reduction_names();

/// An update goes to its own position, with the coordinate along `axis` replaced by its index.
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

/// Returns `base[rows, width]`, with each row of `updates[count, width]` applied to the row that
/// the int64 `targets[count]` names. A target outside `[0, rows)` is skipped.
Value scatter_rows(Builder& b, Value base, Value targets, Value updates,
                   ScatterReduction reduction = ScatterReduction::None);

}  // namespace tenon::ops
