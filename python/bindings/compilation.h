#pragma once

#include <nanobind/nanobind.h>

namespace tenon::python {

/// Adds the driver's options, settings and stages.
void bind_compilation(nanobind::module_& module);

}  // namespace tenon::python
