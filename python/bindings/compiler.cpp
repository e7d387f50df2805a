// The module tenon._compiler. Its types are in python/tenon/_compiler.pyi.

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "driver/description.h"
#include "driver/pipeline.h"
#include "driver/probes.h"
#include "errors.h"
#include "gradient/gradient.h"
#include "import/onnx/import.h"
#include "interpreter/interpreter.h"
#include "support/ranges.h"

namespace tenon::python {
namespace {

/// A tensor crosses as its type's name, its shape and its row-major bytes.
using Array = std::tuple<std::string, Integers, nb::bytes>;

using State = std::map<std::string, std::string>;

std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

Tensor to_tensor(const Array& array) {
  const auto& [name, shape, data] = array;
  const auto dtype = dtype_named(name);
  if (!dtype) unsupported("tensors of {} are not supported", name);
  ensure(std::cmp_equal(data.size(), element_count(shape) * byte_size(*dtype)),
         "an array has its shape's bytes");
  return Tensor::copy_of(*dtype, shape, data.c_str());
}

Array to_array(const Tensor& tensor) {
  return {std::string(tenon::to_string(tensor.dtype())), tensor.shape(),
          nb::bytes(tensor.bytes().data(), tensor.bytes().size())};
}

Graph import_onnx(const std::variant<int, nb::bytes>& source,
                  const std::optional<nb::bytes>& folder,
                  const std::map<std::string, Dimensions>& shapes,
                  const std::map<std::string, Array>& constants) {
  Bindings bindings{shapes, {}};
  for (const auto& [name, array] : constants) {
    if (!dtype_named(std::get<0>(array))) {
      throw Error(ErrorKind::Input, "constant {} has type {}, which no model takes", quote(name),
                  std::get<0>(array));
    }
    bindings.constants.emplace(name, to_tensor(array));
  }
  const int* descriptor = std::get_if<int>(&source);
  const Bytes file = descriptor != nullptr ? map_file(*descriptor)
                                           : own_bytes(to_string(std::get<nb::bytes>(source)));
  const auto path = folder ? std::optional(to_string(*folder)) : std::nullopt;
  const nb::gil_scoped_release unlocked;
  return onnx::import_model(file, path, bindings);
}

nb::object show_stage(const Graph& graph, const CompileOptions& options, std::string_view stage) {
  std::string listing;
  {
    const nb::gil_scoped_release unlocked;
    listing = show(graph, options, stage);
  }
  return to_text(listing);
}

std::vector<Array> interpret(const Interpreter& interpreter, const std::vector<Array>& inputs) {
  std::vector<Tensor> tensors = map(inputs, to_tensor);
  {
    const nb::gil_scoped_release unlocked;
    tensors = interpreter.run(tensors);
  }
  return map(tensors, to_array);
}

}  // namespace

NB_MODULE(_compiler, module) {
  translate_errors();
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Graph>(module, "Graph")
      .def("describe", [](const Graph& graph, const CompileOptions& options) {
        return describe(graph, options, find_target(options.target));
      });
  nb::class_<CompileOptions>(module, "Options")
      .def(nb::init<std::string, std::string, int, std::vector<std::string>, State>(),
           nb::arg("name"), nb::arg("target"), nb::arg("opt_level"), nb::arg("disabled_passes"),
           nb::arg("state") = State())
      .def_rw("vm", &CompileOptions::vm)
      .def_rw("profile", &CompileOptions::profile)
      .def_rw("progress", &CompileOptions::progress);
  nb::class_<Interpreter>(module, "Interpreter")
      .def(nb::init<const Graph&>(), unlocked)
      .def("run", interpret);
  module.def("import_onnx", import_onnx, nb::arg("source"), nb::arg("folder").none(),
             nb::arg("shapes"), nb::arg("constants"));
  module.def("differentiate", differentiate, nb::arg("graph"), nb::arg("inputs"),
             nb::arg("output").none(), unlocked);
  module.def("optimize", optimize, unlocked);
  module.def("compile", compile, unlocked);
  module.def("show", show_stage);
  module.def("outline", outline, unlocked);
  module.def("arithmetic_probe", arithmetic_probe);
  module.def("memory_probe", memory_probe);
  module.attr("PROBE_ROW") = kProbeRow;
  module.def("optional_passes", optional_passes);
  module.def("onnx_operators", onnx::supported_operators);
}

}  // namespace tenon::python
