#pragma once

#include <nanobind/nanobind.h>

namespace tenon::python {

/// Artefacts' files and headers, drafts, and temporary files.
void bind_files(nanobind::module_& module);

}  // namespace tenon::python
