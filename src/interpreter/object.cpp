#include "interpreter/object.h"

#include "support/chains.h"

namespace tenon {

Tensor make_object(int64_t tag, std::vector<Tensor> fields) {
  const std::shared_ptr<const Object> object(new Object{tag, std::move(fields)},
                                             delete_iteratively<Object>);
  return {DType::Object, {}, {object, reinterpret_cast<const std::byte*>(object.get())}};
}

const Object& as_object(const Tensor& tensor) {
  return *reinterpret_cast<const Object*>(tensor.bytes().data());
}

}  // namespace tenon
