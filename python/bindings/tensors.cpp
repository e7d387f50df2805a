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

std::map<std::string, Tensor> to_tensors(const Arrays& arrays) {
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, array] : arrays) tensors.emplace(name, to_tensor(array));
  return tensors;
}

}  // namespace tenon::python
