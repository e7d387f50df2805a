#pragma once

#include <nanobind/nanobind.h>

namespace tenon::python {

/// Adds artefacts' files, atomic writes, temporary files and the tests of a file's format.
void bind_files(nanobind::module_& module);

}  // namespace tenon::python
