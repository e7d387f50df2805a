// The module tenon._compiler. Its types are in python/tenon/_compiler.pyi.

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "driver/description.h"
#include "driver/libraries.h"
#include "driver/pipeline.h"
#include "driver/probes.h"
#include "errors.h"
#include "expressions.h"
#include "gradient/gradient.h"
#include "import/onnx/import.h"
#include "import/weight_files.h"
#include "interpreter/interpreter.h"
#include "jobs.h"
#include "lang/elaborate.h"
#include "lang/parser.h"
#include "lang/printer.h"
#include "lang/resolve.h"
#include "offload.h"
#include "support/ranges.h"
#include "support/stable_file.h"
#include "tasks.h"
#include "tensors.h"

namespace tenon::python {
namespace {

using Operators = std::map<std::string, nb::callable>;
using State = std::map<std::string, std::string>;

constexpr std::string_view kReading = "reading the model";
constexpr std::string_view kCompiling = "compiling the model";

std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

std::optional<std::string> to_path(const std::optional<nb::bytes>& path) {
  return path ? std::optional(to_string(*path)) : std::nullopt;
}

Module import_onnx(const std::variant<int, nb::bytes>& source, const std::optional<nb::bytes>& path,
                   const Shapes& shapes, const Arrays& constants, const Arrays& weights,
                   const Operators& operators) {
  Bindings bindings = to_bindings(shapes, constants);
  for (const auto& [name, define] : operators) bindings.operators[name] = to_definer(define);
  const auto tensors = to_bindings({}, weights).constants;
  const int* descriptor = std::get_if<int>(&source);
  const Bytes file = descriptor != nullptr ? map_file(*descriptor)
                                           : own_bytes(to_string(std::get<nb::bytes>(source)));
  const auto location = to_path(path);
  return as_job(kReading,
                [&] { return module_of(onnx::import_model(file, location, bindings, tensors)); });
}

struct Program {
  std::shared_ptr<const lang::Program> held;
};

Program parse(const nb::bytes& text, const std::optional<nb::bytes>& path, const Arrays& weights,
              std::vector<std::string> line_names) {
  lang::Source source{to_string(text), std::move(line_names)};
  const lang::Surroundings surroundings{to_path(path), to_bindings({}, weights).constants};
  return {as_job(kReading, [&] { return lang::parse(std::move(source), surroundings); })};
}

Module elaborate(const Program& program, const Shapes& shapes, const Arrays& constants) {
  const Bindings bindings = to_bindings(shapes, constants);
  return as_job(kReading, [&] { return lang::elaborate(*program.held, bindings); });
}

nb::bytes stored_weights(const Program& program) {
  const std::string bytes =
      as_job("saving the weights", [&] { return lang::stored_weights(*program.held); });
  return nb::bytes(bytes.data(), bytes.size());
}

nb::object show_stage(const Module& module, const CompileOptions& options, std::string_view stage) {
  return to_text(as_job(kCompiling, [&] { return show(module, options, stage); }));
}

std::vector<Array> interpret(const Interpreter& interpreter, const std::vector<Array>& inputs,
                             size_t entry) {
  constexpr std::string_view kActivity = "interpreting the model";
  return run_activity(kActivity, [&] {
    const std::vector<Tensor> tensors = map(inputs, to_tensor);
    return map(as_job(kActivity, [&] { return interpreter.run(tensors, entry); }), to_array);
  });
}

}  // namespace

NB_MODULE(_compiler, module) {
  translate_errors();
  // What other libraries hold until the process ends is no leak.
  nb::set_leak_warnings(false);
  nb::class_<Module>(module, "Module")
      .def("describe", [](const Module& own, const CompileOptions& options) {
        return as_job(kCompiling,
                      [&] { return describe(own, options, find_variants(options.target)); });
      });
  nb::class_<Program>(module, "Program")
      .def("elaborate", elaborate)
      .def(
          "print",
          [](const Program& program, const std::optional<nb::bytes>& weights_file) {
            const auto path = to_path(weights_file);
            return as_job("printing the module", [&] { return lang::print(*program.held, path); });
          },
          nb::arg("weights_file").none())
      .def("stored_weights", stored_weights);
  bind_expressions(module);
  bind_offload(module);
  bind_tasks(module);
  nb::class_<CompileOptions>(module, "Options")
      .def(nb::init<std::string, std::string, int, std::vector<std::string>, State>(),
           nb::arg("name"), nb::arg("target"), nb::arg("opt_level"), nb::arg("disabled_passes"),
           nb::arg("state") = State())
      .def_rw("state", &CompileOptions::state)
      .def_rw("weights", &CompileOptions::weights)
      .def_rw("precision", &CompileOptions::precision)
      .def_rw("backends", &CompileOptions::backends)
      .def_rw("parameters", &CompileOptions::parameters, nb::arg("chooser").none())
      .def_rw("vm", &CompileOptions::vm)
      .def_rw("profile", &CompileOptions::profile)
      .def_rw("guard", &CompileOptions::guard)
      .def_rw("seeds_all", &CompileOptions::seeds_all)
      .def_rw("progress", &CompileOptions::progress);
  nb::class_<source::Needs>(module, "Needs")
      .def_ro("constants", &source::Needs::constants)
      .def_ro("workspace", &source::Needs::workspace)
      .def_ro("live", &source::Needs::live)
      .def_ro("stack", &source::Needs::stack);
  nb::class_<Compiled>(module, "Compiled")
      .def_ro("outline", &Compiled::outline)
      .def_ro("needs", &Compiled::needs)
      .def("write_static_library", [](const Compiled& own, int library, int descriptor) {
        const Unlocked unlocked;
        run_job("writing the library", is_interrupted,
                [&] { write_static_library(own.objects, library, descriptor); });
      });
  nb::class_<Interpreter>(module, "Interpreter")
      .def(
          "__init__",
          [](Interpreter* self, const Module& own, bool seeds_all) {
            as_job(kCompiling, [&] { return new (self) Interpreter(own, seeds_all); });
          },
          nb::arg("module"), nb::arg("seeds_all") = false)
      .def("run", interpret);
  module.def("import_onnx", import_onnx, nb::arg("source"), nb::arg("path").none(),
             nb::arg("shapes"), nb::arg("constants"), nb::arg("weights") = Arrays(),
             nb::arg("operators") = Operators());
  module.def("differentiate", job_for("differentiating the model", differentiate),
             nb::arg("module"), nb::arg("inputs"), nb::arg("output").none(),
             nb::arg("entry").none());
  module.def("parse", parse, nb::arg("text"), nb::arg("path").none(), nb::arg("weights"),
             nb::arg("line_names"));
  module.def("default_name", [](const nb::bytes& stem) { return default_name(to_string(stem)); });
  module.def("external_data", [](const nb::bytes& model) {
    nb::dict paths;
    for (const auto& [name, path] : WeightFiles(to_string(model)).find_all())
      paths[nb::bytes(name.data(), name.size())] = nb::bytes(path.data(), path.size());
    return paths;
  });
  module.def("require_intact_files", StableFile::require_all_intact);
  module.def("builtin_names", lang::builtin_names);
  module.attr("TEXT_FORMAT") = lang::kFormatVersion;
  module.def("architecture_of", [](std::string_view target) {
    const Target best = find_variants(target)[0];
    return best.emits_c() ? "c" : best.processor.architecture;
  });
  module.def("cuda_architectures_of", [](std::string_view target) {
    return find_variants(target)[0].device.value_or(Device()).architectures;
  });
  module.def("has_precision", has_precision);
  module.def("optimize", job_for(kCompiling, optimize));
  module.def("compile", job_for(kCompiling, compile));
  module.def("show", show_stage);
  module.def("outline", job_for(kCompiling, outline));
  module.def("empty_probe", [] { return module_of(Graph()); });
  module.def("arithmetic_probe", [] { return module_of(arithmetic_probe()); });
  module.def("memory_probe", [] { return module_of(memory_probe()); });
  module.attr("PROBE_ROW") = kProbeRow;
  module.def("optional_passes", optional_passes);
  module.def("onnx_operators", onnx::supported_operators);
}

}  // namespace tenon::python
