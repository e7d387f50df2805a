#include "tuning.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>

#include "driver/chooser.h"
#include "errors.h"
#include "support/ranges.h"
#include "tensors.h"

namespace tenon::python {
namespace {

using driver::LogRecord;
using driver::Task;

nb::tuple decide(const Task& task, Parameters parameters, bool adjusts) {
  Decider decider(std::move(parameters), adjusts);
  const std::string name = task.decide(decider);
  const auto decisions = map(decider.decisions, [](const Decision& one) {
    return std::tuple(one.name, one.value, one.choices);
  });
  return nb::make_tuple(name, decisions, decider.notes);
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

}  // namespace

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

}  // namespace tenon::python
