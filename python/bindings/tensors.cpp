#include "tensors.h"

#include "support/error.h"
#include "support/job.h"

namespace tenon::python {

Tensor to_tensor(const Array& array) {
  const auto& [name, shape, data] = array;
  const auto dtype = dtype_named(name);
  if (!dtype) unsupported("tensors of {} are not supported", name);
  ensure(std::cmp_equal(data.size(), element_count(shape) * byte_size(*dtype)),
         "an array has its shape's bytes");
  return Tensor::copy_of(*dtype, shape, data.c_str());
}

Array to_array(const Tensor& tensor) {
  const auto bytes = tensor.bytes();
  PyObject* copy =
      PyBytes_FromStringAndSize(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  if (copy == nullptr) {
    PyErr_Clear();
    out_of_memory(std::ssize(bytes), "a copy of a tensor");
  }
  return {std::string(tenon::to_string(tensor.dtype())), tensor.shape(),
          nb::steal<nb::bytes>(copy)};
}

Bindings to_bindings(const Shapes& shapes, const Arrays& constants) {
  Bindings bindings{shapes, {}};
  for (const auto& [name, array] : constants) {
    if (!dtype_named(std::get<0>(array))) {
      throw Error(ErrorKind::Input, "constant {} has type {}, which no model takes", quote(name),
                  std::get<0>(array));
    }
    bindings.constants.emplace(name, to_tensor(array));
  }
  return bindings;
}

}  // namespace tenon::python
