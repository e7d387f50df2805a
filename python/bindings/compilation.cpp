#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>

#include "driver/compilation.h"
#include "driver/expose.h"
#include "errors.h"
#include "jobs.h"
#include "parts.h"
#include "support/ranges.h"
#include "tensors.h"

namespace tenon::python {
namespace {

using driver::Built;
using driver::Compilation;
using driver::LogRecord;
using driver::Settings;
using driver::Task;
using Path = std::filesystem::path;
using Strings = std::vector<std::string>;

template <typename Work>
auto compiling(const Work& work) {
  return as_job("compiling the model", work);
}

/// Wraps a stage that takes no argument, so that it runs as a job.
auto as_stage(auto member) {
  return [member](const Compilation& own) { return compiling([&] { return (own.*member)(); }); };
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
      .def_rw("typical", &Options::typical)
      .def_rw("padding", &Options::padding)
      .def_rw("target", &Options::target)
      .def_rw("platform", &Options::platform)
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
  using Floats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
  nb::class_<quantizer::Calibration>(module, "Calibration")
      .def(nb::init())
      .def("add", [](quantizer::Calibration& own, std::string_view output, const Floats& values) {
        own.add(output, {values.shape_ptr(), values.shape_ptr() + values.ndim()},
                {values.data(), values.size()});
      });
  nb::class_<Settings>(module, "Settings")
      .def(nb::init<Options, Path, offload::Backends>())
      .def_prop_ro("emits_c", [](const Settings& own) { return own.target().emits_c(); })
      .def_prop_ro("foreign_system",
                   [](const Settings& own) {
                     const Platform& platform = own.target().platform;
                     return platform.is_foreign() ? platform.title : "";
                   })
      .def_prop_ro("is_for_gpu",
                   [](const Settings& own) { return own.target().device.has_value(); })
      .def_prop_ro("architecture",
                   [](const Settings& own) { return own.target().processor.architecture; })
      .def_prop_ro("target", &Settings::target_names)
      .def_rw("executor", &Settings::executor)
      .def_rw("state", &Settings::state)
      .def_rw("calibration", &Settings::calibration)
      .def_rw("observes", &Settings::observes)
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

/// Takes a list of `Decision` or of `KernelInfo::Parameter`.
auto to_tuples(const auto& decisions) {
  return map(decisions,
             [](const auto& one) { return std::tuple(one.name, one.value, one.choices); });
}

auto kernels(const Compilation& own) {
  return map(compiling([&] { return own.kernels(); }), [](const KernelInfo& one) {
    return nb::make_tuple(one.key, one.template_name, map(one.nodes, to_text),
                          to_tuples(one.parameters));
  });
}

auto values(Compilation& own, const Strings& outputs) {
  return map(compiling([&] { return driver::list_values(own.graph(), outputs); }),
             [](const auto& one) {
               return std::tuple(to_text(one.name), to_text(one.origin.text()),
                                 map(one.sources, to_text), one.is_fixed, one.has_weights);
             });
}

nb::tuple decide(const Task& task, Parameters parameters, bool adjusts) {
  Decider decider(std::move(parameters), adjusts);
  const std::string name = task.decide(decider);
  return nb::make_tuple(name, to_tuples(decider.decisions), decider.notes);
}

/// Returns the fields of each trial, and those of each latest choice.
nb::tuple read_log(const std::filesystem::path& path, const nb::callable& warn) {
  const driver::TuningLog log = driver::read_tuning_log(path, to_notify(warn));
  const auto trial = [](const LogRecord& one) {
    return std::tuple(one.kernel, one.target, one.parameters, one.workload, one.status, one.cost);
  };
  const auto choice = [](const auto& keyed) {
    const LogRecord& one = keyed.second;
    return std::tuple(one.kernel, one.target, one.parameters, one.time);
  };
  return nb::make_tuple(map(log.trials, trial), map(log.choices, choice));
}

void bind_tuning(nb::module_& module) {
  nb::class_<Task>(module, "Task")
      .def_ro("key", &Task::key)
      .def_prop_ro("nodes", [](const Task& task) { return map(names_in(task.origins), to_text); })
      .def_prop_ro("target", [](const Task& task) { return task.target.name; })
      .def("general", &Task::general)
      .def("decide", decide);
  module.def("read_log", read_log);
  module.attr("LOG_FORMAT") = driver::kLogFormat;
  module.attr("PACKING_PARAMETER") = driver::kPackingParameter;
}

}  // namespace

void bind_compilation(nb::module_& module) {
  bind_options(module);
  bind_tuning(module);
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
      .def("show",
           [](const Compilation& own, std::string_view stage) {
             return to_text(compiling([&] { return own.show(stage); }));
           })
      .def("signature", as_stage(&Compilation::signature))
      .def("formulas", as_stage(&Compilation::formulas))
      .def("call_graph", as_stage(&Compilation::call_graph))
      .def("tasks", as_stage(&Compilation::tasks))
      .def("kernels", kernels)
      .def("values", values)
      .def("expose",
           [](Compilation& own, const Strings& names) {
             compiling([&] { driver::expose_values(own.graph(), names); });
           })
      .def("build", [](const Compilation& own, int descriptor) {
        return compiling([&] { return own.build(descriptor); });
      });
}

}  // namespace tenon::python
