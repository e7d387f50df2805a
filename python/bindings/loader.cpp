// The module tenon._loader, which holds no LLVM. Its types are in python/tenon/_loader.pyi.

#include <nanobind/ndarray.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "errors.h"
#include "loader/artefact.h"
#include "runtime/cpu_count.h"
#include "support/ranges.h"

namespace tenon::python {
namespace {

using InputArray = nb::ndarray<nb::ro, nb::device::cpu>;
using OutputArray = nb::ndarray<nb::numpy>;

/// An output keeps loaded the code that must free it.
struct Output {
  ~Output() { artefact->release(tensor); }

  std::shared_ptr<Artefact> artefact;
  DLTensor tensor;
};

DLTensor to_tensor(const InputArray& array) {
  return {.data = const_cast<void*>(array.data()),
          .device = {kDLCPU, 0},
          .ndim = static_cast<int32_t>(array.ndim()),
          .dtype = {array.dtype().code, array.dtype().bits, array.dtype().lanes},
          .shape = const_cast<int64_t*>(array.shape_ptr()),
          .strides = const_cast<int64_t*>(array.stride_ptr()),
          .byte_offset = 0};
}

std::vector<OutputArray> run(const std::shared_ptr<Artefact>& artefact,
                             const std::vector<InputArray>& arrays, size_t output_count) {
  const std::vector<DLTensor> inputs = map(arrays, to_tensor);
  std::vector<DLTensor> outputs(output_count);
  {
    const nb::gil_scoped_release unlocked;
    artefact->run(inputs, outputs);
  }
  return map(outputs, [&](const DLTensor& tensor) {
    const nb::capsule owner(new Output{artefact, tensor},
                            [](void* output) noexcept { delete static_cast<Output*>(output); });
    const std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.ndim);
    return OutputArray(tensor.data, shape.size(), shape.data(), owner, nullptr,
                       {tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes});
  });
}

}  // namespace

NB_MODULE(_loader, module) {
  translate_errors();
  nb::class_<Artefact>(module, "Artefact").def(nb::init<int, std::string, int>()).def("run", run);
  module.def("read_description",
             [](int descriptor) { return to_text(read_description(descriptor)); });
  module.def("usable_cpu_count", runtime::usable_cpu_count);
}

}  // namespace tenon::python
