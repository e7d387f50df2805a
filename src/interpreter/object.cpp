#include "interpreter/object.h"

#include <algorithm>

namespace tenon {

Object::~Object() {
  // The fields of the outermost object that this thread is freeing.
  thread_local std::vector<Tensor>* waiting = nullptr;
  if (waiting != nullptr) {
    std::ranges::move(fields, std::back_inserter(*waiting));
    return;
  }
  waiting = &fields;
  while (!fields.empty()) {
    const Tensor last = std::move(fields.back());
    fields.pop_back();
  }
  waiting = nullptr;
}

Tensor make_object(int64_t tag, std::vector<Tensor> fields) {
  const auto object = std::make_shared<const Object>(tag, std::move(fields));
  return {DType::Object, {}, {object, reinterpret_cast<const std::byte*>(object.get())}};
}

const Object& as_object(const Tensor& tensor) {
  return *reinterpret_cast<const Object*>(tensor.bytes().data());
}

}  // namespace tenon
