// The module tenon._loader, which holds no LLVM. Its types are in python/tenon/_loader.pyi.

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "encoder.h"
#include "errors.h"
#include "files.h"
#include "jobs.h"
#include "loader/artefact.h"
#include "loader/session_table.h"
#include "runtime/os.h"
#include "runtime/tensor.h"
#include "sequences.h"
#include "support/dtype.h"
#include "support/embedded.h"
#include "support/ranges.h"
#include "support/tensor.h"

namespace tenon::python {
namespace {

using InputArray = nb::ndarray<nb::ro>;

/// An input's DLPack type code, where its array has only the bits, as unsigned integers.
using TypeCode = std::optional<uint8_t>;

DLTensor to_tensor(const InputArray& array, TypeCode code) {
  return {.data = const_cast<void*>(array.data()),
          .device = {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
          .ndim = static_cast<int32_t>(array.ndim()),
          .dtype = {code.value_or(array.dtype().code), array.dtype().bits, array.dtype().lanes},
          .shape = const_cast<int64_t*>(array.shape_ptr()),
          .strides = const_cast<int64_t*>(array.stride_ptr()),
          .byte_offset = 0};
}

/// Takes over a tensor that the runtime allocated in the CPU's memory. A type that NumPy cannot
/// take through DLPack arrives as unsigned integers.
nb::object to_numpy(const DLTensor& tensor) {
  const std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.ndim);
  const auto [code, bits, lanes] = tensor.dtype;
  // This frees it as `tenon_release` would, without keeping the library or its contexts alive.
  const nb::capsule owner(tensor.shape, [](void* start) noexcept { std::free(start); });
  const bool is_raw = code > kDLFloat && code != kDLBool;
  return nb::ndarray<nb::numpy>(tensor.data, shape.size(), shape.data(), owner, nullptr,
                                {is_raw ? uint8_t{kDLUInt} : code, bits, lanes})
      .cast();
}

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

nb::bytes to_bytes(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }

int type_code(const std::string& name) {
  const auto dtype = dtype_named(name);
  if (!dtype) general_error("the artefact's description is damaged");
  return info(*dtype).dlpack_code;
}

using Arrays = std::vector<InputArray>;
using Objects = std::vector<nb::object>;

[[noreturn]] void lack_memory(int64_t bytes) {
  if (bytes == runtime::kLostDevice) general_error("{}", runtime::kLostDeviceMessage);
  general_error("out of memory while copying a session's state: cannot allocate {} bytes",
                bytes >= 0 ? std::to_string(bytes) : "so many");
}

DLTensor copy_of(const DLTensor& tensor) {
  DLTensor copy{.device = {kDLCPU, 0}};
  if (!runtime::copy_tensor(copy, tensor)) lack_memory(runtime::byte_count(tensor));
  return copy;
}

/// Binds `runtime/session/session.h` to any of Python's executors.
class State {
 public:
  State(std::string_view description, size_t entry, const Arrays& initial)
      : table_(std::make_shared<const SessionTable>(description, entry)) {
    const std::vector<DLTensor> tensors = tensors_of(initial, table_->state_inputs);
    int64_t lacking = 0;
    const Unlocked unlocked;
    state_.reset(runtime::start_session(table_->plan(), tensors.data(), lacking));
    if (state_ == nullptr) lack_memory(lacking);
  }

  State(State&&) = default;

  ~State() {
    if (state_ == nullptr || !library_) return;
    // A run that has the device may be waiting for the GIL.
    const Unlocked unlocked;
    state_.reset();
  }

  /// Runs an artefact in this process, with no copy and without the GIL.
  std::pair<Objects, State> step(Artefact& artefact, const Arrays& inputs) const {
    auto run = [&](runtime::Variant variant, const DLTensor* all_inputs, DLTensor* outputs) {
      return artefact.run(table_->entry, all_inputs, outputs, variant);
    };
    auto results = step_with({run, true}, inputs);
    if (runtime::is_on_device(*results.second.state_))
      results.second.library_ = artefact.releaser();
    return results;
  }

  /// Runs any other executor, as a function from arrays to arrays. The function may keep its
  /// arguments, as a traceback does, so it gets copies.
  std::pair<Objects, State> step_calling(const nb::callable& function, const Arrays& inputs) const {
    auto run = [&](runtime::Variant /*variant*/, const DLTensor* all_inputs, DLTensor* outputs) {
      const nb::gil_scoped_acquire locked;
      Objects arguments;
      for (int64_t i = 0; i < table_->plan().input_count; ++i)
        arguments.push_back(to_numpy(copy_of(all_inputs[i])));
      const auto results = nb::cast<Arrays>(function(arguments));
      for (int64_t i = 0; i < table_->plan().output_count; ++i)
        outputs[i] = copy_of(to_tensor(results.at(i), std::nullopt));
      return runtime::Success;
    };
    return step_with({run, false}, inputs);
  }

  Objects read() const {
    std::vector<DLTensor> copies(table_->state_inputs.size());
    {
      int64_t lacking = 0;
      const Unlocked unlocked;
      if (!runtime::read_session(*state_, copies.data(), lacking)) lack_memory(lacking);
    }
    return map(copies, to_numpy);
  }

  bool has_appended() const { return runtime::has_appended(*state_); }

 private:
  explicit State(std::shared_ptr<const SessionTable> table) : table_(std::move(table)) {}

  /// The arrays have their ports' types, or those types' bits.
  std::vector<DLTensor> tensors_of(const Arrays& arrays, const std::vector<size_t>& ports) const {
    std::vector<DLTensor> tensors;
    tensors.reserve(ports.size());
    for (const size_t port : ports)
      tensors.push_back(to_tensor(arrays.at(tensors.size()), table_->plan().inputs[port].code));
    return tensors;
  }

  std::pair<Objects, State> step_with(const runtime::SessionRunner& runner,
                                      const Arrays& arrays) const {
    const std::vector<DLTensor> inputs = tensors_of(arrays, table_->given_inputs);
    std::vector<DLTensor> outputs(table_->shown_outputs.size());
    State next(table_);
    {
      int64_t lacking = 0;
      const Unlocked unlocked;
      next.state_.reset(
          runtime::step_session(*state_, runner, inputs.data(), outputs.data(), lacking));
      // The runners throw when they fail.
      if (next.state_ == nullptr) lack_memory(lacking);
    }
    return {map(outputs, to_numpy), std::move(next)};
  }

  std::shared_ptr<const SessionTable> table_;
  /// A state on a device keeps loaded the code that must free it.
  std::function<void(DLTensor&)> library_;
  std::unique_ptr<runtime::SessionState, void (*)(runtime::SessionState*)> state_{
      nullptr, runtime::free_session};
};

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
      .def("events", [](Artefact& artefact) { return to_bytes(artefact.events()); });
  nb::class_<Encoder>(module, "Encoder")
      .def(nb::init<nb::list, nb::object, nb::object>())
      .def("encode", &Encoder::encode, nb::arg("value").none());
  bind_files(module);
  bind_sequences(module);
  nb::class_<State>(module, "SessionState")
      .def(nb::init<std::string_view, size_t, const Arrays&>())
      .def("step", &State::step)
      .def("step_calling", &State::step_calling)
      .def("read", &State::read)
      .def_prop_ro("has_appended", &State::has_appended);
  module.def("runner_for", [](const std::string& architecture) {
    return to_bytes(embedded_file(text("linux-{}", architecture), "runner"));
  });
  module.def("shape_of", [](const InputArray& array) {
    return Integers(array.shape_ptr(), array.shape_ptr() + array.ndim());
  });
  module.def("type_code", type_code);
  module.def("usable_cpu_count", runtime::os::usable_cpu_count);
}

}  // namespace tenon::python
