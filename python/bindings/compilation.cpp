#include "compilation.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include "driver/compilation.h"
#include "driver/description.h"
#include "errors.h"
#include "jobs.h"
#include "support/ranges.h"
#include "tensors.h"

namespace tenon::python {
namespace {

using driver::Built;
using driver::Compilation;
using driver::Settings;
using Path = std::filesystem::path;
using Strings = std::vector<std::string>;

template <typename Work>
auto compiling(const Work& work) {
  return as_job("compiling the model", work);
}

void bind_options(nb::module_& module) {
  nb::class_<Constant>(module, "Constant")
      .def("__init__",
           [](Constant* self, std::string dtype, Integers shape, const nb::bytes& bytes) {
             new (self) Constant{std::move(dtype), std::move(shape), {bytes.c_str(), bytes.size()}};
           });
  nb::class_<Options>(module, "Options")
      .def(nb::init())
      .def_rw("shapes", &Options::shapes)
      .def_rw("constants", &Options::constants)
      .def_rw("target", &Options::target)
      .def_rw("opt_level", &Options::opt_level)
      .def_rw("executor", &Options::executor)
      .def_rw("weights", &Options::weights)
      .def_rw("precision", &Options::precision)
      .def_rw("state", &Options::state)
      .def_rw("name", &Options::name)
      .def_rw("tuning", &Options::tuning)
      .def_rw("parameters", &Options::parameters)
      .def_rw("disable_passes", &Options::disable_passes)
      .def("report_to", [](Options& own, const nb::callable& warn, const nb::callable& inform) {
        own.on_warning = to_notify(warn);
        own.on_info = to_notify(inform);
      });
  nb::enum_<driver::Executor>(module, "Executor")
      .value("aot", driver::Executor::Aot)
      .value("vm", driver::Executor::Vm)
      .value("interpreter", driver::Executor::Interpreter);
  nb::class_<Settings>(module, "Settings")
      .def(nb::init<Options, Path, offload::Backends>())
      .def_prop_ro("emits_c", [](const Settings& own) { return own.target().emits_c(); })
      .def_prop_ro("architecture",
                   [](const Settings& own) { return own.target().processor.architecture; })
      .def_prop_ro("target",
                   [](const Settings& own) {
                     return join(own.variants, ",", [](const Target& one) { return one.name; });
                   })
      .def_rw("executor", &Settings::executor)
      .def_rw("state", &Settings::state)
      .def_rw("plan", &Settings::plan)
      .def_rw("profile", &Settings::profile)
      .def_rw("guard", &Settings::guard)
      .def_rw("seeds_all", &Settings::seeds_all)
      .def_rw("progress", &Settings::progress);
}

Compilation probe(const Module& module, std::string target, int opt_level) {
  Options options{.target = std::move(target), .opt_level = opt_level, .name = "probe"};
  return {module, Settings(std::move(options), {})};
}

nb::list kernels(const Compilation& own) {
  nb::list result;
  for (const KernelInfo& kernel : compiling([&] { return own.kernels(); })) {
    const auto parameters = map(kernel.parameters, [](const auto& one) {
      return std::tuple(one.name, one.value, one.choices);
    });
    result.append(
        nb::make_tuple(kernel.key, kernel.template_name, map(kernel.nodes, to_text), parameters));
  }
  return result;
}

}  // namespace

void bind_compilation(nb::module_& module) {
  bind_options(module);
  nb::class_<Module>(module, "Module")
      .def("describe", [](const Module& own, const Settings& settings) {
        return compiling([&] { return driver::describe(own, settings); });
      });
  nb::class_<source::Needs>(module, "Needs")
      .def_ro("constants", &source::Needs::constants)
      .def_ro("workspace", &source::Needs::workspace)
      .def_ro("live", &source::Needs::live)
      .def_ro("stack", &source::Needs::stack);
  nb::class_<Built>(module, "Built")
      .def_ro("description", &Built::description)
      .def_ro("needs", &Built::needs)
      .def_ro("prefix", &Built::prefix)
      .def_ro("call_graph", &Built::call_graph)
      .def_ro("keys", &Built::keys)
      .def("save", [](const Built& own, int contents, const Path& path) {
        as_job("saving the model", [&] { own.save(contents, path); });
      });
  nb::class_<Compilation>(module, "Compilation")
      .def("__init__",
           [](Compilation* self, const Module& own, const Settings& settings) {
             compiling([&] { new (self) Compilation(own, settings); });
           })
      .def_static("probe", probe)
      .def_prop_ro("settings", &Compilation::settings)
      .def("signature",
           [](const Compilation& own) { return compiling([&] { return own.signature(); }); })
      .def("show",
           [](const Compilation& own, std::string_view stage) {
             return to_text(compiling([&] { return own.show(stage); }));
           })
      .def("formulas",
           [](const Compilation& own) { return compiling([&] { return own.formulas(); }); })
      .def("call_graph",
           [](const Compilation& own) { return compiling([&] { return own.call_graph(); }); })
      .def("tasks",
           [](const Compilation& own) {
             return compiling([&] { return map(own.tasks(), &driver::ChosenTask::task); });
           })
      .def("kernels", kernels)
      .def("values",
           [](const Compilation& own, const Strings& outputs) {
             return map(compiling([&] { return own.values(outputs); }),
                        [](const driver::ValueInfo& one) {
                          return std::pair(to_text(one.name), to_text(one.origin.text()));
                        });
           })
      .def("expose",
           [](Compilation& own, const Strings& names) { compiling([&] { own.expose(names); }); })
      .def("build", [](const Compilation& own, int descriptor) {
        return compiling([&] { return own.build(descriptor); });
      });
}

}  // namespace tenon::python
