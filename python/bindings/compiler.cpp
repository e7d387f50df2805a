// The module tenon._compiler. Its types are in python/tenon/_compiler.pyi.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>

#include "driver/pipeline.h"
#include "driver/probes.h"
#include "driver/read.h"
#include "errors.h"
#include "gradient/gradient.h"
#include "import/decoder/decoder.h"
#include "import/onnx/import.h"
#include "interpreter/interpreter.h"
#include "jobs.h"
#include "lang/elaborate.h"
#include "lang/lexer.h"
#include "lang/parser.h"
#include "lang/printer.h"
#include "lang/resolve.h"
#include "parts.h"
#include "support/ranges.h"
#include "support/stable_file.h"
#include "tensors.h"

namespace tenon::python {
namespace {

using Operators = std::map<std::string, nb::callable>;

constexpr std::string_view kReading = "reading the model";

std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

std::optional<std::string> to_path(const std::optional<nb::bytes>& path) {
  return path ? std::optional(to_string(*path)) : std::nullopt;
}

Bindings bindings_of(const driver::Settings& settings, const Operators& operators) {
  Bindings bindings = settings.bindings;
  for (const auto& [name, define] : operators) bindings.operators[name] = to_definer(define);
  return bindings;
}

Module read_model(const nb::bytes& path, const driver::Settings& settings,
                  const Operators& operators) {
  const Bindings bindings = bindings_of(settings, operators);
  const std::string location = to_string(path);
  return as_job(kReading, [&] { return driver::read_model(location, bindings); });
}

Module import_onnx(const nb::bytes& model, const driver::Settings& settings,
                   const Operators& operators, const Arrays& weights) {
  const Bindings bindings = bindings_of(settings, operators);
  const auto tensors = to_tensors(weights);
  const Bytes file = own_bytes(to_string(model));
  return as_job(kReading,
                [&] { return onnx::import_model(file, std::nullopt, bindings, tensors); });
}

Module import_decoder(const std::string& description, const driver::Settings& settings) {
  const bool may_round = settings.weights || !settings.precisions.empty();
  return as_job(kReading,
                [&] { return decoder::import_decoder(description, may_round, settings.bindings); });
}

struct Program {
  std::shared_ptr<const lang::Program> held;
};

Program parse(const nb::bytes& text, const std::optional<nb::bytes>& path, const Arrays& weights,
              std::vector<std::string> line_names) {
  lang::Source source{to_string(text), std::move(line_names)};
  const lang::Surroundings surroundings{to_path(path), to_tensors(weights)};
  return {as_job(kReading, [&] { return lang::parse(std::move(source), surroundings); })};
}

Module elaborate(const Program& program, const driver::Settings& settings) {
  return as_job(kReading, [&] { return lang::elaborate(*program.held, settings.bindings); });
}

nb::bytes stored_weights(const Program& program) {
  const std::string bytes =
      as_job("saving the weights", [&] { return lang::stored_weights(*program.held); });
  return nb::bytes(bytes.data(), bytes.size());
}

Module gradient_of(const Module& own, const std::vector<std::string>& inputs,
                   const std::optional<std::string>& output,
                   const std::optional<std::string>& entry) {
  return as_job("differentiating the model",
                [&] { return differentiate(own, inputs, output, entry); });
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
  bind_compilation(module);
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
  nb::class_<Interpreter>(module, "Interpreter")
      .def(
          "__init__",
          [](Interpreter* self, const Module& own, bool seeds_all) {
            as_job("compiling the model", [&] { return new (self) Interpreter(own, seeds_all); });
          },
          nb::arg("module"), nb::arg("seeds_all") = false)
      .def("run", interpret);
  module.def("read_model", read_model);
  module.def("import_onnx", import_onnx);
  module.def("onnx_interface", [](const nb::bytes& model) {
    const std::string_view file(model.c_str(), model.size());
    return as_job(kReading, [&] { return onnx::describe_interface(file); });
  });
  module.def("import_decoder", import_decoder);
  module.def("differentiate", gradient_of, nb::arg("module"), nb::arg("inputs"),
             nb::arg("output").none(), nb::arg("entry").none());
  module.def("parse", parse, nb::arg("text"), nb::arg("path").none(), nb::arg("weights"),
             nb::arg("line_names"));
  module.def("wrong_file", [](const nb::bytes& model) {
    const std::optional<std::string> cause = driver::wrong_file(to_string(model));
    return cause ? to_text(*cause) : nb::none();
  });
  module.def("external_data", [](const nb::bytes& model) {
    nb::dict paths;
    for (const auto& [name, path] : driver::external_files(to_string(model)))
      paths[nb::bytes(name.data(), name.size())] = nb::bytes(path.data(), path.size());
    return paths;
  });
  module.def("require_intact_files", StableFile::require_all_intact);
  module.def("builtin_names", lang::builtin_names);
  module.def("is_keyword", lang::is_keyword);
  module.attr("TEXT_FORMAT") = lang::kFormatVersion;
  module.def("architecture_of", [](std::string_view target) {
    const Target best = find_variants(target)[0];
    return best.emits_c() ? "c" : best.processor.architecture;
  });
  module.def("cuda_architectures_of", [](std::string_view target) {
    return find_variants(target)[0].device.value_or(Device()).architectures;
  });
  module.def("empty_probe", [] { return module_of(Graph()); });
  module.def("arithmetic_probe", [] { return module_of(driver::arithmetic_probe()); });
  module.def("memory_probe", [] { return module_of(driver::memory_probe()); });
  module.attr("PROBE_ROW") = driver::kProbeRow;
  module.def("optional_passes", [] { return driver::optional_passes(); });
  module.def("onnx_operators", onnx::supported_operators);
}

}  // namespace tenon::python
