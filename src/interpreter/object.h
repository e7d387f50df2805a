#pragma once

#include "support/tensor.h"

namespace tenon {

/// In the interpreter, an object passes as a tensor of `DType::Object` whose data is one of these.
struct Object {
  Object(int64_t tag, std::vector<Tensor> fields) : tag(tag), fields(std::move(fields)) {}
  /// Frees a chain of any length without recursion.
  ~Object();
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;

  int64_t tag;
  std::vector<Tensor> fields;
};

Tensor make_object(int64_t tag, std::vector<Tensor> fields);
const Object& as_object(const Tensor& tensor);

}  // namespace tenon
