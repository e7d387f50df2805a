#pragma once

#include <nanobind/nanobind.h>

namespace tenon::python {

/// Adds tuning tasks and the reader of logs, for the tuner.
void bind_tuning(nanobind::module_& module);

}  // namespace tenon::python
