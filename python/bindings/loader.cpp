// The module tenon._loader, which holds no LLVM. Its types are in python/tenon/_loader.pyi.

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "encoder.h"
#include "errors.h"
#include "files.h"
#include "loader/artefact.h"
#include "runtime/os.h"
#include "sessions.h"
#include "signals.h"
#include "support/dtype.h"
#include "support/embedded.h"
#include "support/ranges.h"
#include "support/tensor.h"
#include "unlocked.h"

namespace tenon::python {
namespace {

/// An output on a device keeps loaded the code that must free it.
struct DeviceOutput {
  ~DeviceOutput() {
    // A run that has the device may be waiting for the GIL.
    const Unlocked unlocked;
    release(tensor);
  }

  std::function<void(DLTensor&)> release;
  DLTensor tensor;
};

nb::object to_object(const std::shared_ptr<Artefact>& artefact, const DLTensor& tensor) {
  if (tensor.device.device_type != kDLCUDA) return to_numpy(tensor);
  const std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.ndim);
  const auto [code, bits, lanes] = tensor.dtype;
  const nb::capsule owner(new DeviceOutput{artefact->releaser(), tensor},
                          [](void* output) noexcept { delete static_cast<DeviceOutput*>(output); });
  return nb::ndarray<nb::array_api>(tensor.data, shape.size(), shape.data(), owner, nullptr,
                                    {code, bits, lanes}, kDLCUDA, tensor.device.device_id)
      .cast();
}

/// The outputs whose positions are in `on_device` stay there.
std::vector<nb::object> run(const std::shared_ptr<Artefact>& artefact, size_t entry,
                            const std::vector<InputArray>& arrays,
                            const std::vector<TypeCode>& codes, size_t output_count,
                            const std::vector<size_t>& on_device) {
  std::vector<DLTensor> inputs;
  inputs.reserve(arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) inputs.push_back(to_tensor(arrays[i], codes.at(i)));
  std::vector<DLTensor> outputs(output_count);
  for (const size_t position : on_device) outputs.at(position).device.device_type = kDLCUDA;
  {
    const Unlocked unlocked;
    artefact->run(entry, inputs.data(), outputs.data());
  }
  return map(outputs, [&](const DLTensor& tensor) { return to_object(artefact, tensor); });
}

std::vector<Integers> events(Artefact& artefact) {
  return map(artefact.events(), [](const runtime::Event& event) {
    return Integers{event.call, event.operations, event.bytes, event.start, event.end};
  });
}

int type_code(const std::string& name) {
  const auto dtype = dtype_named(name);
  if (!dtype) general_error("the artefact's description is damaged");
  return info(*dtype).dlpack_code;
}

}  // namespace

NB_MODULE(_loader, module) {
  translate_errors();
  // What other libraries hold until the process ends is no leak.
  nb::set_leak_warnings(false);
  nb::class_<Artefact>(module, "Artefact")
      .def("__init__",
           [](Artefact* self, const ArtefactFile& file, const std::string& name,
              const std::vector<std::string>& entries, int threads) {
             new (self) Artefact(file, name, entries, threads,
                                 [](TenonContext*) { return is_interrupted() ? 1 : 0; });
           })
      .def("run", run)
      .def("events", events);
  nb::class_<Encoder>(module, "Encoder")
      .def(nb::init<nb::list, nb::object, nb::object>())
      .def("encode", &Encoder::encode, nb::arg("value").none());
  bind_files(module);
  bind_sessions(module);
  module.def("runner_for", [](const std::string& architecture) {
    const std::string_view program = embedded_file(architecture, "runner");
    return nb::bytes(program.data(), program.size());
  });
  module.def("shape_of", [](const InputArray& array) {
    return Integers(array.shape_ptr(), array.shape_ptr() + array.ndim());
  });
  module.def("type_code", type_code);
  module.def("usable_cpu_count", runtime::os::usable_cpu_count);
}

}  // namespace tenon::python
