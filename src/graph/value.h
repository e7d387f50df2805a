#pragma once

#include <string>
#include <vector>

#include "expr/expr.h"

namespace tenon {

/// Names a tensor of one graph. A load's source is such an id.
struct Value {
  int id = -1;

  bool defined() const { return id >= 0; }
  bool operator==(const Value&) const = default;
};

using Values = std::vector<Value>;
using Shape = Exprs;

struct TensorType {
  DType dtype = DType::Float32;
  Shape shape;

  bool operator==(const TensorType&) const = default;
};

/// Prints a type as `float32[batch,3]`.
std::string to_string(const TensorType& type);

}  // namespace tenon
