#pragma once

#include <nanobind/nanobind.h>

namespace tenon::python {

/// Adds patterns and back ends, for `tenon.offload`.
void bind_offload(nanobind::module_& module);

}  // namespace tenon::python
