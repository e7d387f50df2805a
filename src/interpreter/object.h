#pragma once

#include "support/tensor.h"

namespace tenon {

/// In the interpreter, an object passes as a tensor of `DType::Object` whose data is one of these.
struct Object {
  int64_t tag;
  std::vector<Tensor> fields;
  Object* next_to_delete = nullptr;
};

Tensor make_object(int64_t tag, std::vector<Tensor> fields);
const Object& as_object(const Tensor& tensor);

}  // namespace tenon
