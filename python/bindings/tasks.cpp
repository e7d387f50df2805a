#include "tasks.h"

#include <nanobind/stl/optional.h>

#include "driver/task.h"
#include "errors.h"
#include "support/ranges.h"
#include "tensors.h"

namespace tenon::python {
namespace {

nb::tuple decide(const Task& task, Parameters parameters, bool adjusts) {
  Decider decider(std::move(parameters), adjusts);
  const std::string name = task.decide(decider);
  const auto decisions = map(decider.decisions, [](const Decision& one) {
    return std::tuple(one.name, one.value, one.choices);
  });
  return nb::make_tuple(name, decisions, decider.notes);
}

}  // namespace

void bind_tasks(nb::module_& module) {
  nb::class_<Task>(module, "Task")
      .def("identity", [](const Task& task) { return to_text(task.identity()); })
      .def("origins",
           [](const Task& task) {
             return map(task.origins, [](const Origin& one) { return to_text(one.text()); });
           })
      .def("target", [](const Task& task) { return task.target.name; })
      .def("general", &Task::general)
      .def("decide", decide);
}

}  // namespace tenon::python
